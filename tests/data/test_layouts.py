"""Folders and tables as public sets ship them, each with its right reading."""

import random
import re
import shlex
import shutil

import pytest
from layouts import build, told

from keras_capsules.data import load
from keras_capsules.data.formats.tables.cells import decoded

TWO = "train: cat dog; test: cat dog"
FOUR = "{0,1,2,3}.png"

READ = {
    "intel": ("seg_{train/seg_train,test/seg_test}/{cat,dog}/0.jpg seg_pred/seg_pred/0.jpg", {}, TWO),
    "chest x-rays": ("{train,test}/{cat,dog}/0.png again/{train,test}/{cat,dog}/0.png", {}, TWO),
    "splits named twice": ("{train/Training,test/Testing}/{cat,dog}/0.png", {}, TWO),
    "only a test split": ("test/{bus,train}/0.png", {}, "test: bus train"),
    "masks in splits in classes": ("{cat,dog}/{train,test}/{images,masks}/0.png", {}, TWO),
    "camel case": ("{TrainingData,TestingData}/{cat,dog}/0.png", {}, TWO),
    "with years": ("{train2017,val2017}/{cat,dog}/0.png", {}, "train: cat dog; validation: cat dog"),
    "asl": ("asl_train/asl_train/{cat,dog}/0.png asl_test/asl_test/{cat,dog}_test.png", {}, "train: cat dog"),
    "only training": ("seg_train/{cat,dog}/0.png seg_pred/0.png", {}, "train: cat dog"),
    "food-11": ("{training,evaluation}/{cat,dog}/0.png", {}, TWO),
    "fruits-360": ("{Training,Test}/{cat,dog}/0.png test-multiple_fruits/0.png papers/a.pdf", {}, TWO),
    "state farm": ("imgs/train/{cat,dog}/0.png imgs/test/{0,1}.png sample_submission.csv", {}, "train: cat dog"),
    "for keras": ("train/{cat,dog}/0.png test/unknown/0.png", {}, "train: cat dog"),
    "one class in the test": ("train/{cat,dog}/0.png test/dog/0.png", {}, "train: cat dog; test: dog"),
    "wrapped splits": ("{train,test}/images/{cat,dog}/0.png", {}, TWO),
    "masks in splits": ("{train,test}/{images,masks}/{cat,dog}/0.png", {}, TWO),
    "imagenet names": ("{bullet_train,test_tube,valley}/0.png", {}, "train: bullet_train test_tube valley"),
    "two such names": ("{bullet_train,test_tube}/0.png", {}, "train: bullet_train test_tube"),
    "splits in classes": ("{cat,dog}/{Train,test}/0.png", {}, TWO),
    "splits in some classes": ("cat/{train,test}/0.png dog/train/0.png", {}, "train: cat dog; test: cat"),
    "splits in a class train": ("{bus,train}/{train,test}/0.png", {}, "train: bus train; test: bus train"),
    "splits named for classes": ("cat/cat_{train,test}/0.png dog/dog_{train,test}/0.png", {}, TWO),
    "masks in classes": ("{cat,dog}/{images,masks}/0.png", {}, "train: cat dog"),
    "busi": ("{cat,dog}/a{,_mask,_mask_1}.png", {}, "train: cat dog"),
    "a class of masks": ("{mask,no_mask}/0.png", {}, "train: mask no_mask"),
    "a copy inside": ("{cat,dog}/0.png pets/{cat,dog}/0.png", {}, "train: cat dog"),
    "subfolders of classes": ("cat/{tabby,manx}/0.png dog/{pug,lab}/0.png", {}, "train: cat cat dog dog"),
    "numbered classes": ("class_{0,1}/0.png", {}, "train: class_0 class_1"),
    "dogs-vs-cats": ("train/{cat,dog}.{0,1}.jpg test1/{0,1}.jpg", {}, "train: cat cat dog dog"),
    "oxford pets": ("images/{Manx,great_dane}_{1,2}.jpg", {}, "train: Manx Manx great_dane great_dane"),
    "our own output": (
        "{cat,dog}/0.png run/{run.json,.lock,curves.png} seen/{.keras-capsules,0.png} look/contact-sheet.png",
        {},
        "train: cat dog",
    ),
    "tiny imagenet": (
        "train/{n1,n2}/images/0.JPEG train/n1/n1_boxes.txt {val,test}/images/v_{0,1}.JPEG wnids.txt",
        {"val/val_annotations.txt": "v_0.JPEG\tn2\t0\t3\t9\t9 / v_1.JPEG\tn1\t1\t2\t8\t7"},
        "train: n1 n2; validation: n2 n1",
    ),
    "gtsrb on kaggle": (
        "Train/{0,1}/a.png Test/{a,b}.png Meta/{0,1}.png",
        {
            "Train.csv": "Width,Roi.X1,ClassId,Path / 30,5,0,Train/0/a.png / 31,6,1,Train/1/a.png",
            "Test.csv": "Width,Roi.X1,ClassId,Path / 30,5,1,Test/a.png / 31,6,0,Test/b.png",
            "Meta.csv": "Path,ClassId,ShapeId / Meta/0.png,0,0 / Meta/1.png,1,0",
        },
        "train: 0 1; test: 1 0",
    ),
    "gtsrb": (
        "Final_Training/Images/0000{0,1}/a.ppm Final_Test/Images/{a,b}.ppm",
        {"Final_Test/Images/GT-final_test.csv": "Filename;Width;Roi.X1;ClassId / a.ppm;30;5;1 / b.ppm;31;6;0"},
        "train: 00000 00001; test: 00001 00000",
    ),
    "facts beside classes": (
        "cat/{0,1}.png dog/2.png",
        {"info.csv": "file,camera / cat/0.png,a / cat/1.png,b / dog/2.png,a"},
        "train: cat cat dog",
    ),
    "food-101": (
        "images/{cat,dog}/{0,1}.jpg",
        {
            **{f"meta/{s}.txt": f"cat/{n} / dog/{n}" for n, s in enumerate(("train", "test"))},
            **{
                f"meta/{s}.json": f'{{"cat": ["cat/{n}.jpg"], "dog": ["dog/{n}.jpg"]}}'
                for n, s in enumerate(("train", "test"))
            },
            "meta/classes.txt": "cat / dog",
        },
        TWO,
    ),
    "only a list of the test split": ("{cat,dog}/{a,b}.png", {"test_list.txt": "cat/b.png / dog/b.png"}, TWO),
    "a column of splits beside classes": (
        "cat/{0,1}.png dog/{2,3}.png",
        {"t.csv": "file,label,split / 0.png,7,train / 1.png,7,test / 2.png,8,train / 3.png,8,test"},
        TWO,
    ),
    "a repository": ("dataset/{train,test}/{cat,dog}/0.png sample_images/0.png README.md", {}, TWO),
    "a folder without labels": ("{cat,dog,Unlabeled}/0.png", {}, "train: cat dog"),
    "rows that name folders": (
        "scans/00{1,2,3}/{a,b}.png",
        {"labels.csv": "case,label / 1,cat / 2,dog / 3,cat"},
        "train: cat cat dog dog cat cat",
    ),
    "lost zeros": ("00{7,8}.png", {"t.csv": "id,label / 7,cat / 8.0,dog"}, "train: cat dog"),
    "a table in a folder of its own": (
        "images/{0,1}.png",
        {"labels/t.csv": "id,label / 0,cat / 1,dog"},
        "train: cat dog",
    ),
    "a list without suffixes": ("images/{a,b}.png", {"train.txt": "a 1 / b 0"}, "train: 1 0"),
    "roboflow": (
        "{train,valid}/{0,1}.png README.roboflow.txt",
        {f"{s}/_classes.csv": "filename, cat, dog / 0.png, 1, 0 / 1.png, 1, 1" for s in ("train", "valid")},
        "train: cat cat+dog; validation: cat cat+dog",
    ),
    "imagefolder": (
        "{train,test}/{0,1}.png",
        {
            f"{s}/metadata.jsonl": '{"file_name": "0.png", "label": "cat"} / {"file_name": "1.png", "label": "dog"}'
            for s in ("train", "test")
        },
        TWO,
    ),
    "lists with spaces": (
        "images/{0,1}.png",
        {f"{s}.txt": "images/0.png cat / images/1.png dog" for s in ("train", "test")},
        TWO,
    ),
    "one name in two splits": (
        "{train,test}/{0,1}.png",
        {"train.csv": "id,label / 0,cat / 1,dog", "test.csv": "label,id / cat,0 / dog,1", "map.csv": "a,b / 1,2"},
        TWO,
    ),
    "an unlabelled test table": (
        FOUR,
        {"train.csv": "id,sex,label / 0,m,cat / 1,f,dog", "test.csv": "id,sex / 2,m / 3,f"},
        "train: cat dog",
    ),
    "a test table of names": (
        FOUR,
        {"train.csv": "id,kind / 0,cat / 1,dog", "test.csv": "id / 2 / 3"},
        "train: cat dog",
    ),
    "secret labels": (FOUR, {"train.csv": "id,y / 0,0 / 1,1", "test.csv": "id,y / 2,-1 / 3,-1"}, "train: 0 1"),
    "a split column and a test table": (
        FOUR,
        {"train.csv": "id,label,split / 0,cat,train / 1,dog,train / 2,cat,val", "test.csv": "id,label / 3,dog"},
        "train: cat dog; validation: cat; test: dog",
    ),
    "a table beside flat splits": (
        "train/{0,1}.png test/2.png",
        {"labels.csv": "id,breed / 0,cat / 1,dog", "sample_submission.csv": "id,cat,dog / 2,0.5,0.5"},
        "train: cat dog",
    ),
}
ONE_TABLE = {
    "path,label,is_valid / 0.png,cat,False / 1.png,dog,False / 2.png,dog,True": "train: cat dog; validation: dog",
    "path,label,is_training_image / 0.png,cat,1 / 1.png,dog,1 / 2.png,dog,0": "train: cat dog; test: dog",
    "path,label,is_valid / 0.png,cat,True / 1.png,dog,True": "train: cat dog",
    "path,kind,data set / 0.png,cat,train / 1.png,dog,train / 2.png,dog,valid": "train: cat dog; validation: dog",
    "path,label,split / 0.png,cat,train / 1.png,dog,train / 2.png,,test": "train: cat dog",
    "image,X,Y,Z / 0.png,1,0,0 / 1.png,0,1,0 / 2.png,0,0,1": "train: X Y Z",
    "image,shirt,tag,shoe / 0.png,1,0,0 / 1.png,0,1,0 / 2.png,0,0,1": "train: shirt tag shoe",
    "image,bus,train / 0.png,1,0 / 1.png,0,1 / 2.png,1,1": "train: bus train bus+train",
    "image,cat,dog / 0.png,True,False / 1.png,False,True": "train: cat dog",
    "image,label,flipped / 0.png,1,0 / 1.png,0,1": "train: 1 0",
    "image,species,x,y / 0.png,cat,3,7 / 1.png,dog,6,14": "train: cat dog",
    "file,y / 0.png,0E+00 / 1.png,1.0e+01": "train: 0 10",
    "id,file,kind / 0,0.png,cat / 1,1.png,dog": "train: cat dog",
    "file,width / 0.png,thin / 1.png,wide": "train: thin wide",
    "x,y / 0.png,cat / 1.png,dog": "train: cat dog",
    "0,y / 1,n / 2,y": "train: y n y",
    "image,class_id,class_name / 0.png,7,cat / 1.png,3,dog": "train: cat dog",
    "image,label,class / 0.png,7,cat / 1.png,3,dog": "train: cat dog",
    "image,grade / 0.png,0.5 / 1.png,1 / 2.png,0.5 / 3.png,1.0": "train: 0.5 1 0.5 1",
    """image,labels / 0.png,"['cat', 'dog']" / 1.png,['dog']""": "train: cat+dog dog",
    r"""image,labels / 0.png,"[""caf\u00e9""]" / 1.png,"['t\'ea', 'caf\xe9']" """: "train: café café+t'ea",
    """image,labels / 0.png,['cat' 'dog'] / 1.png,"('dog',)" / 2.png,{'cat'}""": "train: cat+dog dog cat",
    "image,labels / 0.png,[0. 1. 0.] / 1.png,[1. 0. 1.]": "train: 1 0+2",
    'image,size / 0.png,"[0, 5)" / 1.png,[none]': "train: [0, 5) [none]",
    'image,choice / 0.png,cat / 1.png,"{""choices"": [""cat"", ""dog""]}"': "train: cat cat+dog",
    'id,kind / 0.png,"[{""taxonomy"": [[""pet"", ""cat""]]}]" / 1.png,"[{""choices"": [""a""]}]"': "train: pet/cat a",
    "annotator,choice,id,image,lead_time / 1,cat,7,/data/upload/3/9f2c41ab-0.png,2.5"
    " / 1,dog,8,/data/local-files/?d=pets%2F1.png,3.1": "train: cat dog",
    'image, label / 0.png, "cat, big" / 1.png, "dog"': "train: cat, big dog",
    "image,label / 0.png,NA / 1.png,None": "train: NA None",
    "```csv / image,label / 0.png,cat / 1.png,dog / ```": "train: cat dog",
    "Image,Truth / file,label / 0.png,cat / 1.png,dog": "train: cat dog",
    "0,1 / 0.png,cat / 1.png,dog": "train: cat dog",
    ",0,1 / 0,0.png,cat / 1,1.png,dog": "train: cat dog",
    "file,label / C:\\old\\0.png,cat / /mnt/old/1.png,dog": "train: cat dog",
}
READ |= {text: (FOUR, {"t.csv": text}, right) for text, right in ONE_TABLE.items()}

# For each flag that the error offers, what it then reads.
ASKED = {
    "ham10000": (
        "images_part_1/{0,1}.png images_part_2/2.png",
        {"meta.csv": "image_id,dx / 0,cat / 1,dog / 2,cat"},
        {"--reading meta.csv": "train: cat dog cat"},
    ),
    "a table that disagrees": (
        "day/{0,1}.png night/2.png",
        {"t.csv": "file,label / 0.png,cat / 1.png,dog / 2.png,cat"},
        {"--reading t.csv": "train: cat dog cat", "--reading folders": "train: day day night"},
    ),
    "a diagnosis beside hospitals": (
        "north/{a,b}.png south/{c,d}.png",
        {"t.csv": "file,dx / a.png,cat / b.png,dog / c.png,cat / d.png,dog"},
        {"--label-column dx": "train: cat dog cat dog", "--reading folders": "train: north north south south"},
    ),
    "labels in JSON": (
        "north/{a,b}.png south/{c,d}.png",
        {"t.json": '{"a.png": "cat", "b.png": "dog", "c.png": "cat"}'},
        {"--reading folders": "train: north north south south"},
    ),
    "folds": (
        "fold{1,2}/{cat,dog}/0.png",
        {},
        {"--reading inner-classes": "train: cat dog cat dog", "--reading classes": "train: fold1 fold1 fold2 fold2"},
    ),
    "plant village": ("{color,grayscale}/{cat,dog}/0.png", {}, {"--reading color": "train: cat dog"}),
    "two sets": ("{small,large}/{train,test}/{cat,dog}/0.png", {}, {"--reading small": TWO}),
    "two validation folders": (
        "{train,val}/{cat,dog}/0.png dev/{cat,dog}/{0,1}.png",
        {},
        {"--reading val": "train: cat dog; validation: cat dog"},
    ),
    "a nested class train": (
        "{bus,car,train}/{a,b}/0.png car/c/0.png",
        {},
        {"--reading no-splits": "train: bus bus car car car train train", "--reading splits": "train: a b"},
    ),
    "figures beside the images": ("images/{cat,dog}/0.png figures/0.png", {}, {"--reading images": "train: cat dog"}),
    "two columns": (
        FOUR,
        {"t.csv": "file,fine label,coarse_label / 0.png,cat,pet / 1.png,dog,pet / 2.png,eel,fish"},
        {"--label-column 'fine label'": "train: cat dog eel", "--label-column coarse_label": "train: pet pet fish"},
    ),
    "classes beside a fact": (
        FOUR,
        {"t.csv": "file,age,cat,dog / 0.png,3,1,0 / 1.png,5,0,1"},
        {"--label-column cat,dog": "train: cat dog"},
    ),
    "labels with spaces": (
        FOUR,
        {"t.csv": "file,labels / 0.png,a / 1.png,b / 2.png,a b / 3.png,b a"},
        {"--label-separator ' '": "train: a b a+b a+b", "--label-separator '|'": "train: a b a b b a"},
    ),
    "two tables": (
        FOUR,
        {"a.csv": "file,label / 0.png,cat / 1.png,dog", "b.csv": "file,label / 0.png,x / 1.png,z"},
        {"--reading a.csv": "train: cat dog", "--reading b.csv": "train: x z"},
    ),
}
REFUSED = {
    "measurements": (FOUR, {"t.csv": "image,label / 0.png,0.47 / 1.png,0.1"}, "measurements such as 0.1, 0.47"),
    "repeated measurements": (FOUR, {"t.csv": "id,y / 0,0.47 / 1,0.47 / 2,0.9 / 3,0.9"}, "measurements"),
    "coordinates": (FOUR, {"t.csv": "image,x,y / 0.png,3,4 / 1.png,5,6"}, "no column of labels"),
    "a stray quote": (FOUR, {"t.csv": 'id,label / 0,"cat / 1,dog" / 2,cat'}, "quote left open"),
    "missing training images": ("2.png", {"train.csv": "id,y / 0,a", "test.csv": "id,y / 2,a"}, "no image '0'"),
    "a table that names other files": ("photos/0.png", {"t.csv": "id,y / 7,a / 8,b"}, "no image '7'"),
    "marked-up labels": (FOUR, {"t.csv": "id,y / 0,cat / 1,<b>cat</b>"}, "Spell them alike"),
    "boxes": (FOUR, {"t.csv": 'id,label / 0,"[{""x"": 3, ""rectanglelabels"": [""cat""]}]"'}, "not regions"),
    "a list cut short": (FOUR, {"t.csv": "id,label / 0,['cat' / 1,['dog']"}, "begins like a list"),
    "half a character": (FOUR, {"t.csv": r'id,label / 0,"[""\ud83d""]"'}, "stands for no character"),
    "segmentation": ("{images,masks}/{0,1}.png", {}, "no class folders"),
    "flat splits": ("{seg_train,seg_test}/{0,1}.png", {}, "no class folders"),
    "labels deep in a repository": (
        "doc/a.png src/data/images/{b,c,d,e,f}.png",
        {"src/data/labels.csv": "images/b.png 1 / images/c.png 0 / images/d.png 1 / images/e.png 0 / images/f.png 0"},
        "--data .*labels.csv --label-column 'column 2'",
    ),
    "patients": ("patient_0{1,2,3}/0.png", {}, "look like patients or cases"),
    "coco": ("{cat,dog}_{1,2}.jpg", {"a.json": '{"images": [{"id": 1, "file_name": "cat_1.jpg"}]}'}, "COCO export"),
    "voc": ("JPEGImages/a.jpg", {"Annotations/a.xml": "<annotation><object><bndbox>"}, "Pascal VOC export"),
    "yolo": ("{train,val}/images/a.jpg", {"train/labels/a.txt": "0 0.5 0.5 0.2 0.1"}, "YOLO export"),
    "an old workbook": ("{north,south}/0.png labels.xls", {}, "labels.xls could hold the labels"),
    "videos": ("{cat,dog}/0.mp4", {}, r"2 \.mp4\. Videos"),
    "lists that overlap": ("{cat,dog}/a.png", {"train.txt": "cat/a / dog/a", "test.txt": "cat/a"}, "split by"),
    "good parts alone": ("train/good/0.png test/{good,crack}/0.png", {}, "anomaly detection"),
    "cameras": ("{IMG,DSC}_{1,2}.jpg", {}, "no class folders"),
}


@pytest.mark.parametrize("name", READ)
def test_a_layout_has_one_reading(name, tmp_path, recwarn):
    paths, texts, right = READ[name]
    assert told(load(build(tmp_path / "set", paths, texts))) == right
    assert not [str(warning.message) for warning in recwarn if warning.category is UserWarning]


@pytest.mark.parametrize("name", ["intel", "roboflow", "tiny imagenet", "dogs-vs-cats", "one name in two splits"])
def test_a_zip_reads_as_its_folder(name, tmp_path):
    paths, texts, right = READ[name]
    build(tmp_path / "packed" / "set", paths, texts)
    data = load(archive := shutil.make_archive(tmp_path / "set", "zip", tmp_path / "packed"))
    assert told(data) == right and all(name.startswith(archive) for name in data.train.names())


@pytest.mark.parametrize("name", ASKED)
def test_several_readings_are_listed_with_the_flag_that_picks_each(name, tmp_path):
    paths, texts, choices = ASKED[name]
    build(tmp_path, paths, texts)
    for choice, right in choices.items():
        with pytest.raises(ValueError, match=f"Choose one.*{re.escape(choice)} for"):
            load(tmp_path)
        flag, value = shlex.split(choice)
        assert told(load(tmp_path, **{flag[2:].replace("-", "_"): value})) == right


@pytest.mark.parametrize("name", REFUSED)
def test_what_has_no_reading_is_refused(name, tmp_path):
    paths, texts, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        load(build(tmp_path, paths, texts))


def test_like_subfolders_in_every_class_get_a_warning(tmp_path):
    build(tmp_path, "{decks,walls}/{cracked,whole}/0.png")
    with pytest.warns(UserWarning, match="--reading inner-classes"):
        assert load(tmp_path).class_names == ["decks", "walls"]
    assert load(tmp_path, reading="inner-classes").class_names == ["cracked", "whole"]


def test_a_test_folder_among_the_classes_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="test is read as a class"):
        load(build(tmp_path, "{cat,dog,test}/0.png"))


@pytest.mark.parametrize("pair", [("猫", "狗"), ("α", "β"), ("অ", "other"), ("é", "ü"), ("да", "нет"), ("🙂", "x")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_in_any_script(pair, encoding, tmp_path):
    (build(tmp_path, FOUR) / "t.csv").write_text("file,label\n0.png,{}\n1.png,{}\n".format(*pair), encoding)
    assert told(load(tmp_path)) == "train: {} {}".format(*pair)


@pytest.mark.parametrize("pair", [("Größe – 2€", "café"), ("é", "ü"), ("a", "ñ"), ("±", "½")])
def test_labels_in_windows_1252(pair, tmp_path):
    (build(tmp_path, FOUR) / "t.csv").write_text("file;label\n0.png;{}\n1.png;{}\n".format(*pair), "cp1252")
    assert told(load(tmp_path)) == "train: {} {}".format(*pair)


def test_any_short_text_is_decoded_as_it_was_written():
    generator = random.Random(0)
    for highest in [0x100, 0x800, 0xD800] * 50:
        text = "a," + "".join(chr(generator.randrange(1, highest)) for _ in range(generator.randint(0, 6)))
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
            assert decoded(text.encode(encoding), "t.csv") == text


@pytest.mark.parametrize(
    "option", [{"file_column": "a"}, {"label_column": "a"}, {"label_separator": ";"}, {"images": "."}], ids=str
)
def test_a_setting_without_effect_is_named(option, tmp_path):
    with pytest.warns(UserWarning, match=f"--{min(option).replace('_', '-')} .*no effect"):
        assert told(load(build(tmp_path, "{cat,dog}/0.png"), **option)) == "train: cat dog"


@pytest.mark.parametrize("option", [{"group_column": "a"}, {"reading": "tabel"}], ids=str)
def test_a_setting_that_would_mislead_is_refused(option, tmp_path):
    with pytest.raises(ValueError, match=f"{min(option).replace('_', '.')}.*class folders"):
        load(build(tmp_path, "{cat,dog}/0.png"), **option)


def test_stale_paths_are_matched_by_their_ends_and_missing_files_may_be_skipped(tmp_path):
    rows = "path,label / /old/a/x/0.png,cat / /old/b/x/0.png,dog / /old/b/x/1.png,dog"
    table = build(tmp_path, "new/{a,b}/x/0.png", {"t.csv": rows}) / "t.csv"
    with pytest.raises(ValueError, match="line 4.*--skip-unreadable leaves out the 1 missing"):
        load(table)
    assert list(load(table, skip_unreadable=True).train.names()) == [str(tmp_path / f"new/{f}/x/0.png") for f in "ab"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n.csv", "id,name / 1,cat / 2,dog / 3,eel", "n.csv are for 3.*not for its classes 0"),
        ("n.csv", "id,name / 0, / 1, / 2,eel", "n.csv is empty or no text"),
        ("n.csv", "0,cat / 0,dog / 1,x / 2,z", "twice"),
        ("n.json", "null", "n.json must hold a list"),
        ("n.json", '{"0": ["n01", "tench"]}', "no text"),
        ("n.json", "{'0': 'cat'}", "n.json is not valid JSON"),
        ("n.json", "[" * 100_000, "n.json is nested too deeply"),
        ("n.txt", "0=cat / l=dog / 2=eel", "are for l"),
        ("n.txt", "", "n.txt must be all pairs"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_in_a_file_of_names_is_refused(name, text, message, tmp_path):
    build(tmp_path, "set/{0,1,2}/0.png", {name: text})
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "set", class_names=tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.json", '{"cat": 0, "dog": 1}'),
        ("n.json", '{"id2label": {"0": "cat", "1": "dog"}}'),
        ("n.csv", "name,id / cat,0 / dog,1 / eel,2"),
        ("n.csv", "name / cat / dog"),
        ("n.csv", "cat,dog"),
    ],
)
def test_files_of_names_as_tools_write_them(name, text, tmp_path):
    build(tmp_path, "set/{0,1}/0.png", {name: text})
    assert load(tmp_path / "set", class_names=tmp_path / name).class_names == ["cat", "dog"]

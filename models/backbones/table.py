"""Every family of backbones that is read from the Hugging Face Hub or from a folder."""

from keras_capsules.models.backbones import resnet, vit, whisper

FAMILIES = {
    "ViT": vit.VIT,
    "DINOv2": vit.DINOV2,
    "ResNet": resnet.RESNET,
    "Whisper": whisper.WHISPER,
}

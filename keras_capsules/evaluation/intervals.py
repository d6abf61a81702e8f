from keras_capsules._utils.intervals import holm as holm

from .comparison import compare as compare
from .fitting import Run as Run
from .hard import hard_train as hard_train
from .jobs import train as train
from .recipe_files import list_recipes as list_recipes

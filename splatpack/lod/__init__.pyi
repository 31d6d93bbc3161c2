from .hierarchy import Cut as Cut
from .hierarchy import Hierarchy as Hierarchy

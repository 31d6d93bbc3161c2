from .generate import demo_cameras as demo_cameras
from .generate import demo_scene as demo_scene

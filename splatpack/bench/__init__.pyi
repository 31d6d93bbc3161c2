from .curves import bd_rate as bd_rate
from .output.report import BenchReport as BenchReport
from .output.rows import Row as Row
from .sweep import bench as bench

"""What one candidate may use."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

MAX_PROGRAM_CHARACTERS = 100_000


@dataclass(frozen=True)
class Limits:
    """Limits on each candidate, its child processes included."""

    seconds: Annotated[float, Meta(gt=0, le=86_400)] = 2.0
    """Running time. Time spent waiting for a busy core is not counted."""
    steps: Annotated[int, Meta(ge=0)] = 2_000_000
    """Lines of the program executed; 0 for no limit. Unlike a clock, it is the same every time."""
    memory_mb: Annotated[int, Meta(ge=16, le=2**30)] = 512
    """Memory, in megabytes."""
    output_mb: Annotated[int, Meta(ge=1, le=2**20)] = 4
    """The size limit of printed output, of the result and of the scratch folder, in megabytes."""
    processes: Annotated[int, Meta(ge=1)] = 32
    """Processes alive at one time."""
    reuse: bool = True
    """Reuse the process of a program whose bytecode shows that it can leave no trace."""
    read: tuple[str, ...] = ()
    """More files or folders that it may read."""
    write: tuple[str, ...] = ()
    """More paths that it may write. Changes there stay."""
    programs: tuple[str, ...] = ()
    """Programs on your PATH that it may run, such as a compiler, with what they need to read."""
    environment: tuple[str, ...] = ()
    """The names of environment variables that it may see."""
    tools: bool = False
    """Let it use the system's compilers and interpreters, links and multiprocessing."""
    network: bool = False
    """Let it open sockets, to this machine and beyond."""

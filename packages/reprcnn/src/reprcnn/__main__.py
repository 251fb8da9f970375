"""`python -m reprcnn`, which is also how `torchrun -m reprcnn` starts it."""

from .cli import app

if __name__ == "__main__":
    app(prog_name="reprcnn")

"""Run the command as ``python -m sunlayer``."""

from sunlayer.cli import app

if __name__ == "__main__":
    app(prog_name="sunlayer")

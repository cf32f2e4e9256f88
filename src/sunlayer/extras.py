"""Optional dependencies, and the message for one that is not installed."""

from importlib.util import find_spec

from sunlayer.errors import InputError

# The package that each extra of pyproject.toml installs.
EXTRAS = {
    "cluster": "distributed",
    "czi": "pylibCZIrw",
    "dicom": "pydicom",
    "excel": "openpyxl",
    "fits": "astropy",
    "hdf5": "h5py",
    "jcamp": "jcamp",
    "nd2": "nd2",
    "nifti": "nibabel",
    "rosettasciio": "rosettasciio",
    "zarr": "zarr",
}


def get_module_name(extra: str) -> str:
    """Return the name under which an extra's package is imported."""
    return "rsciio" if extra == "rosettasciio" else EXTRAS[extra]


def require_extra(extra: str, purpose: str) -> None:
    """Refuse ``purpose``, such as "Reading a.h5", unless the extra is installed. Import nothing."""
    package = EXTRAS[extra]
    if find_spec(get_module_name(extra)) is None:
        raise InputError(
            f"{purpose} needs {package}, which is not installed. Run `pip install {package}`, or "
            f"`pip install '.[{extra}]'` in a clone of sunlayer, then run again."
        )

"""MNIST and Fashion-MNIST, from a local directory or by a checksum-verified download."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunlayer.errors import InputError, check_choice
from sunlayer.io import read


class DatasetSource(NamedTuple):
    """The local and remote location of a data set."""

    directory: str  # relative to SUNLAYER_DATA
    url: str
    checksums: dict[str, str]  # of the images, then the labels, as torchvision lists them


_MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_FASHION_URL = (
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
)

_MNIST_TEST_FILES = {
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
_MNIST_TRAIN_FILES = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
}
_FASHION_TEST_FILES = {
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
_FASHION_TRAIN_FILES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
}
SOURCES = {
    "mnist": DatasetSource("mnist_test", _MNIST_URL, _MNIST_TEST_FILES),
    "fashion-mnist": DatasetSource("fashion-mnist", _FASHION_URL, _FASHION_TRAIN_FILES),
    "mnist-train": DatasetSource("mnist_train", _MNIST_URL, _MNIST_TRAIN_FILES),
    "fashion-mnist-test": DatasetSource("fashion-mnist", _FASHION_URL, _FASHION_TEST_FILES),
}

_DEBIAN_DIRECTORY = Path("/usr/share/datasets")


def local_folder(name: str) -> Path | None:
    """Return the directory under ``SUNLAYER_DATA``, or else Debian's, that holds a data set.

    Parameters
    ----------
    name : str
        As for `labelled_images`.

    Returns
    -------
    Path or None
    """
    check_choice("dataset name", name, SOURCES)
    source = SOURCES[name]
    for root in filter(None, [os.environ.get("SUNLAYER_DATA"), _DEBIAN_DIRECTORY]):
        if all(Path(root, source.directory, file).is_file() for file in source.checksums):
            return Path(root, source.directory)
    return None


def labelled_images(name: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return images of shape (n, 28, 28) and their labels.

    Parameters
    ----------
    name : {"mnist", "fashion-mnist", "mnist-train", "fashion-mnist-test"}
        The 10,000 test images of MNIST (LeCun, Cortes and Burges), or the 60,000 training images
        of Fashion-MNIST (Zalando SE); or the other split of either. If `local_folder` finds none,
        they are downloaded to the user's cache.

    Returns
    -------
    images : ndarray of uint8, of shape (n, 28, 28)
    labels : ndarray of uint8, of shape (n,)
    """
    root, source = local_folder(name), SOURCES[name]
    paths = [root / file if root else _download_file(source, file) for file in source.checksums]
    images, labels = (np.asarray(read(path).data) for path in paths)
    if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1]:
        raise InputError(
            f"{paths[0].parent} holds images of shape {images.shape} and labels of shape "
            f"{labels.shape}, but {name} needs (n, 28, 28) and (n,). Copy the files again."
        )
    return images, labels


def _download_file(source: DatasetSource, file: str) -> Path:
    import pooch

    cache = pooch.os_cache("sunlayer") / source.directory
    try:
        return Path(pooch.retrieve(source.url + file, source.checksums[file], file, cache))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {source.url}{file} ({error}). Put {' and '.join(source.checksums)}"
            f" in a directory named {source.directory}, and set SUNLAYER_DATA to its parent."
        ) from error

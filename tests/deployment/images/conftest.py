"""The three images, built once from the Dockerfile."""

import pytest

from tests.deployment.images.engines import PUBLISHED_BASE, ROOT, find_engine

TARGETS = ("api", "worker-cpu", "worker-gpu")


@pytest.fixture(scope="package")
def engine():
    with find_engine() as engine:
        print(f"\nEngine: {type(engine).__name__}. Base image: {engine.base}")
        if engine.base != PUBLISHED_BASE:
            print(f"This is a STAND-IN, because buildah's store has no {PUBLISHED_BASE}.")
        yield engine


@pytest.fixture(scope="package")
def build(engine):
    """A function that builds one target of a context's Dockerfile, and returns the image's name."""

    def build_target(target, context=ROOT, version="latest"):
        image = f"localhost/boostyard-test-{target}:{version}"
        engine.build(image, context, "--target", target, f"--build-arg=BASE_IMAGE={engine.base}")
        return image

    return build_target


@pytest.fixture(scope="package")
def images(engine, build):
    """The images' names, by target."""
    images = {}
    for target in TARGETS:
        images[target] = build(target)
        print(f"{target}: {engine.size(images[target])}")
    return images

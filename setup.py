"""Hooks the cffi build into setuptools. The metadata is in pyproject.toml."""

from setuptools import setup

setup(cffi_modules=["csrc/native/build.py:ffibuilder"])

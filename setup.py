"""Installs cpp_ext/ as jnn_deploy._kernels, so that jnn_deploy is the only name installed."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["jnn_deploy*"]), "jnn_deploy._kernels"],
    package_dir={"jnn_deploy._kernels": "cpp_ext"},
    package_data={
        "jnn_deploy": ["py.typed", "shipped/*", "_support/*.css", "_support/*.js", "*/page/*"],
        "jnn_deploy.methods.finder": ["*.jpg"],
        "jnn_deploy.methods.regions": ["*.txt"],
        "jnn_deploy.models.identity": ["*.safetensors"],
        "jnn_deploy.models.kinds": ["*.json"],
        "jnn_deploy._kernels": ["*.cu"],
    },
)

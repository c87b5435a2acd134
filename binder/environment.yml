# The CPU build of torch keeps the image small and the kernel within Binder's 2 GB.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu>=2.10
  - graphviz
  - jupyterlab>=4
  - numpy
  - pip

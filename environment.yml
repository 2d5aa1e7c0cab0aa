# conda env create -f environment.yml, from this folder. For a machine with an NVIDIA GPU and a CUDA 13 driver.
name: kernelviz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget
  - cloudpickle
  - cuda-cccl
  - cuda-cudart-dev
  - cuda-version=13
  - cupy>=14
  - filelock
  - ipywidgets
  - jupyterlab
  - matplotlib-base
  - ml_dtypes
  - numpy>=2
  - pandas
  - pip
  - pillow
  - pygments
  - tqdm
  - pip:
      - cuda-bindings>=13,<14
      - tree-sitter
      - tree-sitter-cuda
      - --editable .

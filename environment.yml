# conda env create -f environment.yml, then: conda activate ocdlib
# Binder builds from this file too, and then runs postBuild. The clone brings the records.
name: ocdlib
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11  # Binder reads one version, and no range.
  - huggingface_hub>=0.30
  - ipykernel>=6.29
  - jinja2>=3.1
  - filelock>=3.13
  - joblib>=1.5
  - jupyter-book>=1.0.4,<2
  - jupyterlab>=4
  - lazy-loader>=0.4
  - markdown-it-py>=3
  - matplotlib-base>=3.9
  - nbformat>=5.10
  - numpy>=2.2
  - pandas>=2.2.3
  - papermill>=2.6
  - pillow>=11
  - platformdirs>=4
  - pyarrow>=17
  - pytorch>=2.9
  - pyyaml>=6
  - safetensors>=0.4
  - scikit-learn>=1.8
  - scipy>=1.15
  - seaborn>=0.13
  - statsmodels>=0.14.5
  - threadpoolctl>=3.5
  - timm>=1.0.15
  - torchvision>=0.24
  - tqdm>=4.66
  - transformers>=5
  - pip
  - pip:
      - mapie>=1.6
      - --editable .[book]

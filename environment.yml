# conda-forge supplies Python; the packages come from the one list in pyproject.toml.
name: tbm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - --editable .

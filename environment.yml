# conda-forge supplies Python; the packages come from the one list in pyproject.toml.
name: tbm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - c-compiler  # tfce has no wheel for this Python
  - pip
  - pip:
      - --editable .

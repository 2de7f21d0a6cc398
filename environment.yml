# From the course's folder: conda env create -f environment.yml
name: amsa
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - -r requirements.txt

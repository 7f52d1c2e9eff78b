# conda env create -f conda.yaml && conda activate tvmflow
# mlflow run . -P model=yolov11n --env-manager local
name: tvmflow
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r requirements.txt
      - -e .

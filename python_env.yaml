build_dependencies:
  - pip
dependencies:
  - -r requirements.txt

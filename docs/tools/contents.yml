root: README
subtrees:
  - caption: Lessons
    entries:
      - glob: notebooks/*
  - caption: Manual
    entries:
      - file: docs/install
      - file: docs/glossary
      - file: docs/data
      - file: docs/teaching
      - file: docs/reference
      - file: docs/explorer
      - file: docs/extending
      - file: docs/results
      - file: docs/models
      - file: docs/speed
      - file: docs/paper
      - file: docs/layers
      - file: docs/development
      - file: CHANGELOG

root: README
subtrees:
  - caption: Lessons
    entries:
      - glob: notebooks/*
  - caption: Assignments
    entries:
      - glob: notebooks/assignments/*
  - caption: Manual
    entries:
      - glob: docs/*

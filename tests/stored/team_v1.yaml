format: 1
institute: EX
label_name: Label
source_code: https://example.org/code
title: A title
abstract: An abstract.
authors:
  - {firstname: First, lastname: Author, email: first@example.org, institution: An institute}
  - firstname: Second
    lastname: Authör
    email: second@example.org
    institution: Another institute
    department: Acoustics
    location: A town
    corresponding: true
systems:
  multiview:
    name: Views of the spectrogram
    abbreviation: Views
    parameters: 1234
    macs: 1.2G
    description: {machine_learning_method: nearest neighbours}
    external_datasets:
      - {name: A model, url: "https://example.org/model"}
    development: run_v1/dev/multiview

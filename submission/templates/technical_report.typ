{% set title = team.title or "%s systems for DCASE %d Task 2" % (team.institute, year) %}
#set document(title: {{ title }}, author: ({% for author in team.authors %}{{ author.firstname ~ " " ~ author.lastname }}, {% endfor %}), date: none)
#set page(paper: "a4", margin: (x: 20mm, y: 22mm), numbering: "1", header: text(8pt)[
  #{{ "Detection and Classification of Acoustic Scenes and Events %d" % year }} #h(1fr) Challenge
])
#set text(10pt, hyphenate: false)
#set par(justify: true)
#set heading(numbering: "1.")
#show heading: set text(11pt)
#show heading: set block(above: 1.4em, below: 0.8em)
#set table(stroke: none, inset: (x: 4pt, y: 2.5pt))
#show table: set par(justify: false)
#show table: set text(8.5pt)
#show figure.where(kind: table): set figure.caption(position: top)

#align(center)[
  #set par(justify: false)
  #text(15pt, weight: "bold", {{ title }})

  Technical report

{% for author in team.authors %}
  #emph({{ author.firstname ~ " " ~ author.lastname }}){% if places|length > 1 %}#super({{ places.index(author.affiliation) + 1 }}){% endif %}{% if not loop.last %},{% endif %}

{% endfor %}

  #set text(9pt)
{% for place in places %}
  {% if places|length > 1 %}#super({{ loop.index }}){% endif %}#{{ place }} \
{% endfor %}
  #{{ team.corresponding.email }}
]

// Remove this box when the report is finished.
#rect(width: 100%, inset: 7pt, stroke: 0.6pt + rgb("c75b00"))[
  *Draft.* This report was typeset from the run's records. It lacks the motivation, the discussion and the references.
{% if reasons %}
  #{{ "Also, %s." % reasons|join("; ") }}
{% endif %}
]

#heading(numbering: none)[Abstract]
{% if team.abstract %}
#{{ team.abstract }}
{% else %}
{% set machines = systems[0].folder.units|map(attribute="machine")|unique|list %}
#{{ "We submit %s to Task 2 of the DCASE %d Challenge, the detection of anomalous machine sounds after training on normal sound alone." % (("one system", "two systems", "three systems", "four systems")[systems|length - 1], year) }}
#{{ "The submission holds an anomaly score for each test clip of %s." % machines|join(", ") }}
{% endif %}

= Systems
{% for system in systems %}
{% set record = system.folder.record %}

== #{{ "System %d" % loop.index }}
#block(sticky: true, par(justify: false, {{ system.name }}))
#block(breakable: false, table(columns: (44mm, 1fr), inset: (x: 0pt, y: 2pt), column-gutter: 8pt,
  emph[Label], {{ system.label }},
{% for field, value in system.description.items() if value %}
  emph({{ field|replace("_", " ")|capitalize }}), {{ value }},
{% endfor %}
{% if record and "members" in record.settings %}
  emph[Members and weights], {{ record.settings.weights.items()|map("join", " × ")|join(", ") }},
{% endif %}
{% if system.parameters is not none %}
  emph[Parameters], {{ "{:,}".format(system.parameters) }},
{% endif %}
{% for each in system.external %}
  emph[External data], {{ each.name ~ (", " ~ each.url if each.url else "") }},
{% endfor %}
{% if record %}
  emph[Trained on], {{ record.training_data|join(", ") }},
  emph[Run], {{ (["preset " ~ record.preset, "seed %d" % record.seed] + record.changed_settings)|join(", ") }},
{% endif %}
))
{% endfor %}

= Results on the development set
{% for table in tables %}

#figure(caption: {{ table.title }}, table(
  columns: ({% for _ in table.headings %}auto, {% endfor %}),
  align: (column, _) => bottom + if column == 0 { left } else { right },
  table.hline(),
  {%+ for heading in table.headings %}strong({{ heading }}), {% endfor +%}
  table.hline(stroke: 0.5pt),
{% for cells in table.rows %}
  {%+ for cell in cells %}{{ cell }}, {% endfor +%}
{% endfor %}
  table.hline(),
))
{% if table.notes %}
#text(8.5pt, {{ table.notes|join(" ") }})
{% endif %}
{% else %}
No development run of these systems was found.
{% endfor %}

= Reproducibility
#{{ "The entry was packaged with firstshot %s." % version }}
{% if team.source_code %}
#{{ "The source code is at %s." % team.source_code }}
{% endif %}

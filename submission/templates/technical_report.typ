{% set year = edition.year %}
{% set title = team.title or "%s systems for %s Task 2" % (team.institute, edition.title) %}
{% set records = systems|map(attribute="folder.record")|select|list %}
#set document(title: {{ title }}, author: ({% for author in team.authors %}{{ author.firstname ~ " " ~ author.lastname }}, {% endfor %}), date: none)
#set page(paper: "a4", margin: (x: 17mm, y: 24mm), columns: 2, numbering: "1", header: text(8pt)[
  #{{ "Detection and Classification of Acoustic Scenes and Events %d" % year }} #h(1fr) Challenge
])
#set columns(gutter: 6mm)
#set text(9.5pt, hyphenate: true)
#set par(justify: true, leading: 0.55em, spacing: 0.9em)
#set heading(numbering: "1.")
#show heading.where(level: 1): set align(center)
#show heading: set text(10pt)
#show heading: set block(above: 1.5em, below: 0.8em)
#set table(stroke: none, inset: (x: 3pt, y: 2.5pt))
#show table: set par(justify: false)
#show table: set text(8pt, hyphenate: false)
#show figure: set block(above: 1.3em, below: 1.3em)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.caption: caption => align(left, text(8.5pt, caption))
#show bibliography: set text(8pt)

// Replace each use of this box with your own text. While one is left, the entry stays a draft.
#let to-write(body) = rect(width: 100%, inset: 5pt, stroke: 0.6pt + rgb("c75b00"), text(hyphenate: false)[*#{{ to_write }}:* #body])

#place(top + center, scope: "parent", float: true, clearance: 2em)[
  #set par(justify: false)
  #set text(hyphenate: false)
  #text(14pt, weight: "bold", {{ title }})

  Technical report

{% for author in team.authors %}
  #emph({{ author.firstname ~ " " ~ author.lastname }}){% if places|length > 1 %}#super({{ places.index(author.affiliation) + 1 }}){% endif %}{% if not loop.last %},{% endif %}

{% endfor %}

  #set text(9pt)
{% for place in places %}
  {%+ if places|length > 1 %}#super({{ loop.index }}){% endif %}#{{ place }} \
{% endfor %}
  #{{ team.corresponding.email }}
]

{% if reasons %}
#to-write[A final entry. This one is a draft, since #{{ reasons|join("; ") ~ "." }}]

{% endif %}
#heading(numbering: none)[Abstract]
{% if team.abstract %}
#{{ team.abstract }}
{% else %}
#{{ "We submit %s to Task 2 of the %s Challenge, the detection of anomalous machine sounds after training on normal sound alone." % (["one system", "two systems", "three systems", "four systems"][systems|length - 1]|default("%d systems" % systems|length), edition.title) }}
{% if results and not results[0].ranking.marks %}
{% set ranking, best = results[0].ranking, results[0].best %}
{% set baseline = ranking.rows|selectattr("is_baseline")|first|default(none) %}
#{{ "On the development set, %s has %s of %s%%%s." % (
  best.label,
  "a mean AUC" if ranking.task is sameas Task.IDS else "an official score",
  tables.percent(best.result.ranking_score()),
  ", against %s%% for the better baseline" % tables.percent(baseline.result.ranking_score()) if baseline and baseline is not sameas best else "",
) }}
{% endif %}
{% endif %}

= Introduction

Task 2 of the #{{ edition.title }} Challenge {{ task_citation }} asks whether a machine's sound is normal or anomalous, given only normal sound for training.
{% if edition.task is not sameas Task.IDS %}
Nearly all training clips come from a source domain, and only a few from a target domain, in which the operating conditions or the surroundings differ.
{% endif %}
{% if edition.task is sameas Task.HIDDEN_DOMAIN %}
A test clip's domain is not given.
{% endif %}
{% if edition.dev_machines and edition.dev_machines != edition.eval_machines %}
The machine types of the evaluation set are not those of the development set, so nothing can be tuned on their anomalies.
{% endif %}
{% if edition.from_toyadmos_and_mimii and not systems[0].folder.generated %}
The data build on ToyADMOS2 @toyadmos2 and MIMII DG @mimiidg.
{% endif %}
#{{ "This entry scores the test clips of %s." % systems[0].folder.units|map(attribute="machine")|unique|join(", ") }}

#to-write[The motivation, and what this entry adds to the work that it builds on.]

= Methods

{% if records %}
#{{ "The systems were" if records|length == systems|length > 1 else "The system was" if systems|length == 1 else "Some of the systems were" }} run with the firstshot kit @firstshot.
{% set methods %}{% include "methods.typ" %}{% endset %}
{% if methods.strip() %}
The following methods are the kit's own, or its implementations of the works cited.
{% include "methods.typ" %}
{% endif %}
{% endif %}

#to-write[Your own methods, and what you changed in others'.]

= Submitted systems
{% for system in systems %}
{% set record = system.folder.record %}

#block(sticky: true, above: 1.2em, par(justify: false)[*#{{ "System %d." % loop.index }}* #{{ system.name }}])
#table(columns: (27mm, 1fr), inset: (x: 0pt, y: 1.8pt), column-gutter: 5pt,
  emph[Label], {{ system.label }},
{% for field, value in system.description.items() if value and field != "ensemble_method_subsystem_count" %}
  emph({{ field.removesuffix("_method")|replace("_", " ")|capitalize }}), {{ cited(value) }},
{% endfor %}
{% if record and record.members %}
  emph[Members and weights], {{ record.settings.weights.items()|map("join", " × ")|join(", ") }},
{% endif %}
{% if system.parameters is not none %}
  emph[Parameters], {{ "{:,}".format(system.parameters) }},
{% endif %}
{% for each in system.external %}
  emph[External data], {{ cited(each.name) }}{% if each.url and not each.url.endswith(each.name) %} + {{ ", " ~ each.url }}{% endif %},
{% endfor %}
{% if record %}
  emph[Trained on], {{ record.training_data|join(", ") }},
  emph[Run], {{ (["preset " ~ record.preset, "seed %d" % record.seed] + record.changed_settings)|join(", ") }},
{% endif %}
)
{% endfor %}

= Results on the development set
{% include "results.typ" %}

= Conclusion

#to-write[What the results show, and where the systems fail.]

The entry was packaged with the firstshot kit @firstshot.
{% if team.source_code %}
#{{ "Our source code is at %s." % team.source_code }}
{% endif %}

// Only the works that are cited above are listed. Add your own here, in BibTeX.
#bibliography(title: "References", style: "ieee", bytes(```
{{ references }}
```.text))

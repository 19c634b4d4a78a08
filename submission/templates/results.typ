{% for each in results %}
{% set baselines = each.ranking.rows|selectattr("is_baseline")|list %}
{% set overall = label_of("overall", loop.index) %}
{% set machines = label_of("machines", loop.index) %}

#ref({{ overall }}) gives the overall results, and #ref({{ machines }}) those of each machine.
{% if baselines %}
The baselines are {% if baselines|map(attribute="result.record")|select|list %}the kit's implementation of {% endif %}the official autoencoder @baseline, run on the same clips.
{% endif %}
#{{ tables.SCORE_NOTES[each.ranking.task] }}
#{{ "Intervals are from {:,} bootstrap resamples of the test clips.".format(each.best.result.resamples) }}
{% if each.overall.headings|length > 3 %}
#{{ tables.FALSE_ALARM_NOTE }}
{% endif %}
{% if not baselines %}

#to-write[The baselines' results. They are added here if ae_mse and ae_mahala are in the development run.]
{% endif %}

#figure(caption: {{ ([each.overall.title ~ "."] + each.overall.notes)|join(" ") }}, table(
  columns: (auto, 1fr, auto{% if each.overall.headings|length > 3 %}, 22mm{% endif %}),
  align: (column, _) => bottom + if column == 0 { left } else { right },
  table.hline(),
  {%+ for heading in each.overall.headings %}strong({{ heading }}), {% endfor +%}
  table.hline(stroke: 0.4pt),
{% for cells in each.overall.rows %}
  {%+ for cell in cells %}{{ cell }}, {% endfor +%}
{% endfor %}
  table.hline(),
)) {{ overall }}

#figure(caption: {{ "By machine: %s. Numbers head the systems' columns, and each row's best is bold. %s %s" % (each.ranking.subject, tables.AREA_NOTES[each.ranking.task], each.marks|join(" ")) }}, table(
  columns: (1fr, auto, {% for _ in each.columns %}auto, {% endfor %}),
  inset: (x: 2.2pt, y: 2.2pt),
  align: (column, _) => horizon + if column < 2 { left } else { right },
  table.hline(),
  strong[Machine], [], {% for heading in each.columns %}strong({{ heading }}), {% endfor +%}
{% for machine in each.ranking.machines + [none] %}
  table.hline(stroke: 0.4pt),
{% for area in RANKED[each.ranking.task] %}
{% set cells = [] %}
{% for result in each.columns.values() %}{% set _ = cells.append(tables.mean(result, area, machine)) %}{% endfor %}
{% set best = cells|map("float")|max %}
  {{ (machine or ("Mean" if each.ranking.task is sameas Task.IDS else "Harmonic mean")) if loop.first else "" }}, {{ tables.HEADINGS[area] }}, {% for cell in cells %}{% if cells|length > 1 and cell|float == best %}strong({{ cell }}){% else %}{{ cell }}{% endif %}, {% endfor +%}
{% endfor %}
{% endfor %}
  table.hline(),
)) {{ machines }}
{% else %}

#to-write[The results. No development run of these systems was found.]
{% endfor %}

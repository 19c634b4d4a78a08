systems:
  whole: {method: "idea.py:LOUDNESS", power: 0.5}
  peaks: {features: "idea.py:embed", backend: gaussian}
  two: {from: multiview, neighbours: 2, views: "transients,rhythm"}
ensembles:
  inner: [peaks, whole]
  mixed: {two: 2, inner: 1, gisp_max_gmm: 0.5}

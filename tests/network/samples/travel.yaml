name: travel
nodes:
  Cold: {states: &yesno [yes, no], table: [0.1, 0.9]}
  Flu: {states: [no, yes], table: {yes: 0.05, no: 0.95}}
  Malaria: {states: *yesno, table: [0.001, 0.999]}
  Fever:
    states: *yesno
    noisy_or: {Cold: 0.4, Flu: 0.8, Malaria: 0.9}
  Canadian: {states: *yesno, table: [0.1, 0.9]}
  American: {states: *yesno, table: [0.2, 0.8]}
  Mexican: {states: [false, true], table: [0.7, 0.3]}
  NorthAmerican:
    states: *yesno
    any_of: [Canadian, American, Mexican]
  Dual:
    states: [single, dual]
    absent: single
    all_of: [Canadian, Mexican]
  Age:
    cuts: [18, 65]
    table: [0.2, 0.6, 0.2]
  Fatigue:
    description: How tired the traveller feels.
    states: [none, mild, severe]
    noisy_max:
      Flu: [0.2, 0.5, 0.3]
      Age: {">= 65": {none: 0.5, mild: 0.5}}
    leak: [0.9, 0.1, 0]
  Fare:
    states: ["007", "1,5", off]
    parents: [Age, Dual]
    table:
      < 18, single: "007"
      [18 to 65, dual]: {"1,5": 0.25, off: 0.75}
    otherwise: [0, 0, 1]
  Temperature:
    parents: [Fever]
    normal:
      no: {mean: 36.8, sd: 0.5}
      yes: {mean: 39, variance: 1}

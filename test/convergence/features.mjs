/** What a history may use. `run.mjs --without` rules some out, which narrows down a failure. */
export const FEATURES = [
  // Sources
  'incrementalFiles',
  'touchedFiles',
  'grownFiles',
  'rewrittenFiles',
  'filteredFiles',
  'tenants',
  'httpDates',
  'futureRows',
  'nullCursors',
  'badRows',
  'deleteMarkers',
  'falseMarkers',
  'lateRevisions',
  // Transformers
  'ships',
  'scans',
  'lines',
  'profiles',
  'audits',
  'totals',
  // Changes to the code or the destination
  'addedTransformers',
  'changedDispositions',
  'droppedTables',
  // Runs
  'selectedRuns',
  'limitedRuns',
  'tenantRefreshes',
  'faults',
  'sigkill',
];

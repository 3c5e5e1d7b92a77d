// Turns a page that a resource has accepted into the inputs of one of its transformers.
import { toRowsPage, pageLength } from '@millrace/core';
import { keepRows } from '../extract/page-rows.js';
import { keyText } from '../incremental/row-hash.js';
import { valueAt } from '../normalize/values/plain-values.js';
import type { Lineage, RowEvent, ParentPage } from './lineage.js';
import type { TableSet, TablePlan } from './table-plan.js';

export interface CallInput {
  /** A row, or a page under `batch: true`. */
  readonly value: unknown;
  /** Empty for an input that only carries events, and calls nothing. */
  readonly targets: TableSet;
  /** What happened to the ancestors' rows since the input before. */
  readonly events: readonly RowEvent[];
  readonly lineage?: Lineage;
  /** For a page whose rows are followed: their lineages by their key. */
  readonly lineagesByKey?: ReadonlyMap<string, Lineage | undefined>;
  readonly position?: () => string | undefined;
}

const NO_EVENTS: readonly RowEvent[] = [];

function* rowInputs(transformer: TablePlan, { page, rowTargets, lineages, events }: ParentPage): Generator<CallInput> {
  const { rows, locate } = toRowsPage(page);
  const wanted = transformer.subtree;
  let next = 0;
  const eventsBefore = (index: number): readonly RowEvent[] => {
    const first = next;
    while ((events[next]?.before ?? Infinity) <= index) next++;
    return next === first
      ? NO_EVENTS
      : events.slice(first, next).flatMap(({ event }) => (event.targets & wanted ? [event] : []));
  };
  for (const [index, value] of rows.entries()) {
    const targets = (rowTargets[index] ?? 0n) & wanted;
    if (!targets) continue;
    yield { value, targets, events: eventsBefore(index), lineage: lineages[index], position: () => locate?.(index) };
  }
  const rest = eventsBefore(rows.length);
  if (rest.length > 0) yield { value: undefined, targets: 0n, events: rest };
}

/** By key, the last row that has it. A row that a later one replaces or deletes must give no rows of its own. */
function lastRowsByKey(parent: TablePlan, traced: ParentPage): Map<string, number> {
  const primaryKey = parent.key('primaryKey');
  const paths = primaryKey.length > 0 ? primaryKey : parent.key('mergeKey');
  const indices = new Map<string, number>();
  for (const [index, row] of toRowsPage(traced.page).rows.entries())
    indices.set(keyText(paths.map((path) => valueAt(row, path))), index);
  return indices;
}

function* pageInputs(transformer: TablePlan, parent: TablePlan, traced: ParentPage): Generator<CallInput> {
  const { page, rowTargets, lineages } = traced;
  const wanted = transformer.subtree;
  let events = traced.events.flatMap(({ event }) => (event.targets & wanted ? [event] : []));
  const lastRows = transformer.links.length > 0 ? lastRowsByKey(parent, traced) : undefined;
  const lineagesByKey = lastRows && new Map([...lastRows].map(([key, index]) => [key, lineages[index]]));
  const dropsRepeats = transformer.isReplacedByParent && parent.key('primaryKey').length > 0;
  const current = dropsRepeats ? new Set(lastRows?.values()) : undefined;
  // A call's rows cannot be told apart, so rows for different tables go in different calls.
  const indicesByTargets = new Map<TableSet, number[]>();
  for (let index = 0; index < pageLength(page); index++) {
    const targets = (rowTargets[index] ?? 0n) & wanted;
    if (!targets || current?.has(index) === false) continue;
    if (!indicesByTargets.has(targets)) indicesByTargets.set(targets, []);
    indicesByTargets.get(targets)?.push(index);
  }
  for (const [targets, indices] of indicesByTargets) {
    const kept = keepRows({ page, locate: String }, indices).page;
    // The array is a copy, which the user's code may sort or empty.
    yield { value: kept.kind === 'rows' ? kept.rows.slice() : kept.batch, targets, events, lineagesByKey };
    events = [];
  }
  if (events.length > 0) yield { value: undefined, targets: 0n, events };
}

export function callInputs(transformer: TablePlan, parentPage: ParentPage): Iterable<CallInput> {
  const { parent, spec } = transformer;
  return spec.batch && parent ? pageInputs(transformer, parent, parentPage) : rowInputs(transformer, parentPage);
}

// Turns a page that a resource has accepted into the inputs of one of its transformers.
import { toRowsPage } from '@millrace/core';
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
  /** Under `batch: true`, if the transformer has links: the lineage of each parent row, by that row's key. */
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

/** Rows of a page among which a key names one row of the parent, perhaps in several versions. */
interface KeyedRows {
  readonly indices: number[];
  /** By key, the index of the last row that has it. */
  readonly lastByKey: Map<string, number>;
}

/** A page is one such group, unless a "table" function sends rows with one key to different tables. */
function groupByDistinctKeys(parent: TablePlan, { page, lineages }: ParentPage): KeyedRows[] {
  const { identifyingKey, identifyingKind, routesRows } = parent;
  // The keys in a lineage have the row's table in them.
  const isSameRow = (a: number, b: number): boolean =>
    !routesRows || lineages[a]?.[identifyingKind] === lineages[b]?.[identifyingKind];
  const groups: KeyedRows[] = [];
  for (const [index, row] of toRowsPage(page).rows.entries()) {
    const key = keyText(identifyingKey.map((path) => valueAt(row, path)));
    let group = groups.find(({ lastByKey }) => isSameRow(lastByKey.get(key) ?? index, index));
    if (!group) {
      group = { indices: [], lastByKey: new Map() };
      groups.push(group);
    }
    group.indices.push(index);
    group.lastByKey.set(key, index);
  }
  return groups;
}

/** The parent rows that may share a call. */
interface CallableRows extends Pick<CallInput, 'lineagesByKey'> {
  readonly indices: Iterable<number>;
}

function findCallableRows(transformer: TablePlan, parent: TablePlan, parentPage: ParentPage): CallableRows[] {
  const { rowTargets, lineages } = parentPage;
  if (transformer.links.length === 0) return [{ indices: rowTargets.keys() }];
  // A row that a later one of the page replaces or deletes must give no rows of its own.
  const dropsRepeats = transformer.isReplacedByParent && parent.key('primaryKey').length > 0;
  return groupByDistinctKeys(parent, parentPage).map(({ indices, lastByKey }) => {
    const lastIndices = dropsRepeats ? new Set(lastByKey.values()) : undefined;
    return {
      indices: lastIndices ? indices.filter((index) => lastIndices.has(index)) : indices,
      lineagesByKey: new Map([...lastByKey].map(([key, index]) => [key, lineages[index]])),
    };
  });
}

function* pageInputs(transformer: TablePlan, parent: TablePlan, parentPage: ParentPage): Generator<CallInput> {
  const { page, rowTargets } = parentPage;
  const wanted = transformer.subtree;
  let events = parentPage.events.flatMap(({ event }) => (event.targets & wanted ? [event] : []));
  for (const { indices, lineagesByKey } of findCallableRows(transformer, parent, parentPage)) {
    // A call's rows cannot be told apart, so rows for different tables go in different calls.
    const indicesByTargets = new Map<TableSet, number[]>();
    for (const index of indices) {
      const targets = (rowTargets[index] ?? 0n) & wanted;
      if (!targets) continue;
      const group = indicesByTargets.get(targets);
      if (group) group.push(index);
      else indicesByTargets.set(targets, [index]);
    }
    for (const [targets, callIndices] of indicesByTargets) {
      const kept = keepRows({ page, locate: String }, callIndices).page;
      // The array is a copy, which the user's code may sort or empty.
      yield { value: kept.kind === 'rows' ? kept.rows.slice() : kept.batch, targets, events, lineagesByKey };
      events = [];
    }
  }
  if (events.length > 0) yield { value: undefined, targets: 0n, events };
}

export function callInputs(transformer: TablePlan, parentPage: ParentPage): Iterable<CallInput> {
  const { parent, spec } = transformer;
  return spec.batch && parent ? pageInputs(transformer, parent, parentPage) : rowInputs(transformer, parentPage);
}

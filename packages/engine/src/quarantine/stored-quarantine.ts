// Reads one pipeline's rows in `_mr_quarantine`.
import {
  PipelineError,
  QUARANTINE_TABLE,
  splitBudget,
  type Abilities,
  type QuarantineEntry,
  type ResourceId,
} from '@millrace/core';
import { askDestination, type DestinationDependencies } from '../compare/reread.js';
import { queryDestination } from '../compare/stored-pages.js';

const MAX_PAGE_ROWS = 5000;
/** A row takes about this many times its JSON in memory, once it is parsed. */
const PARSED_OVERHEAD = 8;

export interface StoredBadRow extends QuarantineEntry {
  /** JSON text. */
  readonly row: string;
}

/** The rows that one load has quarantined for one resource. */
export interface QuarantinedLoad extends ResourceId {
  readonly loadId: string;
  readonly rows: number;
  readonly longestRow: number;
}

export function checkMayClear({ matchesKeySets }: Abilities): void {
  if (matchesKeySets) return;
  throw new PipelineError(
    'INVALID_OPTION',
    'This destination cannot delete single rows, so none can leave the quarantine. ' +
      'Mend the rows in the source, and load it anew with refresh: true.',
  );
}

/** Gives the oldest first. */
export async function listQuarantinedLoads(services: DestinationDependencies): Promise<QuarantinedLoad[]> {
  const tables = await askDestination(services, () => services.client.describe([QUARANTINE_TABLE]));
  if (!tables.some(({ name }) => name === QUARANTINE_TABLE)) return [];
  const found = await queryDestination(
    services,
    `SELECT _mr_load_id, source, resource, count(*) AS total, max(length("row")) AS longest FROM ${QUARANTINE_TABLE}
     WHERE pipeline = $1 GROUP BY _mr_load_id, source, resource ORDER BY _mr_load_id, source, resource`,
    [services.pipeline],
  );
  return found.map((each) => ({
    loadId: String(each['_mr_load_id']),
    source: String(each['source']),
    resource: String(each['resource']),
    rows: Number(each['total']),
    longestRow: Number(each['longest']),
  }));
}

/** Yields the first `limit` rows of a load in pages, in source order. */
export async function* readBadRows(
  { loadId, source, resource, rows, longestRow }: QuarantinedLoad,
  services: DestinationDependencies,
  limit: number = rows,
): AsyncGenerator<StoredBadRow[]> {
  const rowsThatFit = Math.ceil(splitBudget(services.settings).buffer / (longestRow * PARSED_OVERHEAD));
  const pageRows = Math.min(MAX_PAGE_ROWS, rowsThatFit);
  const end = Math.min(rows, limit);
  for (let offset = 0; offset < end; offset += pageRows) {
    const page = await queryDestination(
      services,
      `SELECT "position", reason, "row" FROM ${QUARANTINE_TABLE}
       WHERE pipeline = $1 AND source = $2 AND resource = $3 AND _mr_load_id = $4
       ORDER BY _mr_id LIMIT ${Math.min(pageRows, end - offset)} OFFSET ${offset}`,
      [services.pipeline, source, resource, loadId],
    );
    yield page.map(({ position, reason, row }) => ({
      source,
      resource,
      loadId,
      position: String(position),
      reason: String(reason),
      row: String(row),
    }));
  }
}

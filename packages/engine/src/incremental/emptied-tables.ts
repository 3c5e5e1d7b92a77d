// A cursor says which rows a table has. These are the cases where the table loses them.
import { PipelineError, rootNameOf, type ResourceId, type Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { rootTableName } from '../extract/package-output.js';
import type { PackageState, PackageWrite } from '../packages/manifest.js';
import { specsOf } from '../run/check-units.js';
import type { Session } from '../run/session.js';
import { parseState, printState, remembers } from './state.js';

const holds = (unit: Unit, { source, resource }: ResourceId): boolean =>
  unit.source === source && specsOf(unit).some(({ name }) => name === resource);

/** A refresh also takes away the rows that other resources put in its tables, so their cursors must go too. */
export function forgottenStates(
  own: readonly Unit[],
  units: readonly Unit[],
  writes: readonly PackageWrite[],
  catalog: Catalog,
  { recorder }: Session,
): PackageState[] {
  const unit = own[0]!;
  const emptied = writes.filter(({ truncate }) => truncate).map(({ schema }) => rootNameOf(schema));
  return catalog.states.flatMap((stored): PackageState[] => {
    const { source, resource } = stored;
    const document = parseState(stored);
    const { tables } = document;
    const shared = tables.find((table) => emptied.includes(table));
    if (!shared || own.some((each) => holds(each, stored))) return [];
    const place = units.findIndex((other) => holds(other, stored));
    const loss = `The refresh of "${shared}" also removes the rows of "${source}.${resource}"`;
    if (place < 0) {
      const kept = tables.find((table) => !emptied.includes(table) && catalog.schemaOf(table));
      if (kept && remembers(document)) {
        throw new PipelineError(
          'INVALID_OPTION',
          `${loss}, which could not load them again without repeating its rows in "${kept}". Refresh both resources in one run.`,
        );
      }
      recorder.warn(unit.resource.name, `${loss}, which will start from the beginning.`);
    } else if (place < units.indexOf(unit) && recorder.hasSucceeded(stored)) {
      // Its new cursor speaks only of tables that this run has emptied already.
      return [];
    }
    return [{ source, resource, state: printState({ tables, state: {} }), clearSeen: 'all', addSeen: [] }];
  });
}

/** The cursor stays, since a table that is gone may have been archived. */
export function warnOfLostTables(unit: Unit, catalog: Catalog, session: Session): void {
  if (session.options.refresh) return;
  const states = specsOf(unit).map((spec) => ({
    spec,
    ...parseState(catalog.stateOf({ source: unit.source, resource: spec.name })),
  }));
  if (!states.some(({ cursor, hasFiles }) => cursor ?? hasFiles)) return;
  for (const { spec, tables } of states) {
    const { table = spec.name } = spec.options;
    const name = typeof table === 'string' && rootTableName(table, session);
    if (!name || !tables.includes(name) || catalog.schemaOf(name)) continue;
    session.recorder.warn(
      spec.name,
      `The table "${name}" is gone, but the cursor stays, so only new rows will load. To load them all again, use refresh: true.`,
    );
  }
}

// State goes by name. A resource that finds none may be an old one under a new name, and would load its rows again.
import { PipelineError, type ResourceState, type Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { fixedTableName, type NamingContext } from '../normalize/schema/table-names.js';
import { adviseRefresh } from '../incremental/restart.js';
import { parseState, isIncrementalState } from '../incremental/state-document.js';
import { listSpecs, type TablePlan } from '../lineage/table-plan.js';
import type { Session } from '../run/session.js';

type RenameContext = NamingContext & Pick<Session, 'units' | 'options'>;

/** The source of data and resources that are run without one. */
export const LOOSE_SOURCE = 'data';

function checkClassName(
  unit: Unit,
  { name }: TablePlan,
  writers: readonly ResourceState[],
  context: RenameContext,
): void {
  const isRunning = (source: string): boolean => context.units.some((each) => each.source === source);
  const earlier = writers.find(
    (state) =>
      state.resource === name &&
      state.source !== LOOSE_SOURCE &&
      !isRunning(state.source) &&
      isIncrementalState(parseState(state)),
  );
  if (unit.namedBy !== 'class' || !earlier) return;
  throw new PipelineError(
    'INVALID_SOURCE',
    `The class ${unit.source} has no "name", and the cursor of "${name}" is stored under ` +
      `"${earlier.source}". If the class was renamed or minified, ` +
      `carry on with @source({ name: '${earlier.source}' }). If it is another source, give it a "name" of its own.`,
  );
}

function checkTransformerName(unit: Unit, plan: TablePlan, writers: readonly ResourceState[]): void {
  if (!plan.parent || !(plan.spec.follows || plan.disposition === 'append') || plan.isSnapshot) return;
  const declared = [...listSpecs(unit).map(({ name }) => name), ...(unit.idleTransformers ?? [])];
  const earlier = writers.find((state) => {
    const isRetired = state.source === unit.source && !declared.includes(state.resource);
    const document = parseState(state);
    const wouldRepeat = isIncrementalState(document) || plan.isReplacedByParent;
    return isRetired && wouldRepeat && document.writing?.unit === unit.resource.name;
  });
  if (!earlier) return;
  throw new PipelineError(
    'INVALID_SOURCE',
    `Transformer "${plan.name}" is new, and its table has the rows of "${earlier.resource}", which is gone. ` +
      `If it was renamed, carry on with name: '${earlier.resource}'. ` +
      `Otherwise ${adviseRefresh(plan.name)}.`,
  );
}

/** Throws if a resource without state looks like one that has loaded the same table under another name. */
export function checkRenames(unit: Unit, plan: TablePlan, catalog: Catalog, context: RenameContext): void {
  if (!plan.bit || catalog.findState({ source: unit.source, resource: plan.name })) return;
  if (unit.namedBy !== 'class' && !plan.parent) return;
  const table = fixedTableName(plan.spec, context)?.toLowerCase();
  // A "table" function may pick any table.
  const mayWrite = (name: string): boolean => table === undefined || name.toLowerCase() === table;
  const candidates = catalog.states.filter((state) => table === undefined || catalog.hasRowsFrom(table, state));
  const writers = candidates.filter((state) =>
    parseState(state).tables.some((name) => mayWrite(name) && catalog.hasRowsFrom(name, state)),
  );
  checkClassName(unit, plan, writers, context);
  if (!context.options.refresh) checkTransformerName(unit, plan, writers);
}

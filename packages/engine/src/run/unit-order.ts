// Which units must commit before which: by `after`, and where they write the same table.
import { keyList, PipelineError, type Unit } from '@millrace/core';
import { fixedTableName, type NamingContext } from '../normalize/schema/table-names.js';
import { listSpecs } from '../lineage/table-plan.js';

/** Whether `after` puts a unit behind another. */
export function comesAfter(unit: Unit, other: Unit): boolean {
  const awaited = listSpecs(unit).flatMap(({ options }) => keyList(options.after));
  if (unit === other || unit.source !== other.source || awaited.length === 0) return false;
  return listSpecs(other).some(({ name, options }) => awaited.includes(name) && options.selected !== false);
}

/** Whether a unit's code may start only once an earlier unit has committed. */
export function mustWaitFor(unit: Unit, earlier: Unit, naming: NamingContext): boolean {
  const listTables = (each: Unit): (string | undefined)[] =>
    listSpecs(each).map((spec) => fixedTableName(spec, naming)?.toLowerCase());
  const [own, theirs] = [listTables(unit), listTables(earlier)];
  return comesAfter(unit, earlier) || own.some((table) => table !== undefined && theirs.includes(table));
}

function checkNotOwn(unit: Unit): void {
  const specs = listSpecs(unit);
  for (const { name, options } of specs) {
    const own = keyList(options.after).find((earlier) => specs.some((spec) => spec.name === earlier));
    if (own === undefined) continue;
    throw new PipelineError(
      'INVALID_OPTION',
      `Resource "${name}": "after" names "${own}", which commits together with it. ` +
        'Name a resource that is not its parent, itself or one of their transformers.',
    );
  }
}

/** Keeps the units in their own order, except that each comes behind those that its `after` names. */
export function orderUnits(units: readonly Unit[]): Unit[] {
  const ordered = new Set<Unit>();
  function place(unit: Unit, waiting: readonly Unit[]): void {
    if (ordered.has(unit)) return;
    if (waiting.includes(unit)) {
      const cycle = [...waiting.slice(waiting.indexOf(unit)), unit].map(({ resource }) => `"${resource.name}"`);
      throw new PipelineError(
        'INVALID_OPTION',
        `"after" makes a cycle: ${cycle.join(' comes after ')}. Remove one of them.`,
      );
    }
    checkNotOwn(unit);
    const hasAfter = listSpecs(unit).some(({ options }) => options.after !== undefined);
    if (hasAfter) for (const other of units) if (comesAfter(unit, other)) place(other, [...waiting, unit]);
    ordered.add(unit);
  }
  for (const unit of units) place(unit, []);
  return [...ordered];
}

/** Refuses to start a unit if one of those that its `after` names has failed. */
export function checkAwaited(unit: Unit, units: readonly Unit[], hasFailed: (unit: Unit) => boolean): void {
  const failed = units.find((other) => comesAfter(unit, other) && hasFailed(other));
  if (!failed) return;
  throw new PipelineError(
    'SOURCE_FAILED',
    `It did not run, since it comes after "${failed.resource.name}", which failed.`,
  );
}

/** Refuses `after` under `extract()` and `chunkedLoad: false`, where nothing commits until all has been read. */
export function refuseAfter(units: readonly Unit[], cause: string, advice: string): void {
  const unit = units.find((each) => units.some((other) => comesAfter(each, other)));
  if (!unit) return;
  throw new PipelineError('INVALID_OPTION', `"${unit.resource.name}" has "after", but ${cause}. ${advice}`);
}

import {
  checkResourceOptions,
  keyList,
  partitionList,
  PipelineError,
  type Abilities,
  type ResourceSpec,
  type Unit,
} from '@millrace/core';
import { rootTableName, type OutputContext } from '../extract/package-output.js';

const refuse = (message: string): PipelineError => new PipelineError('INVALID_OPTION', message);

export const specsOf = (unit: Unit): ResourceSpec[] => [unit.resource, ...unit.transformers];

export function twoReplace(table: string, first: string, second: string): PipelineError {
  return refuse(
    `"${first}" and "${second}" both replace the table "${table}", so one would undo the other. Give each its own "table", or append.`,
  );
}

function checkUnit(unit: Unit): void {
  const specs = specsOf(unit);
  for (const { name, options } of specs) checkResourceOptions(name, options);
  for (const { name, from, options } of unit.transformers.filter((spec) => spec.options.incremental)) {
    if (options.incremental!.commitEvery)
      throw refuse(`Transformer "${name}": "commitEvery" belongs on the resource, whose transformers commit with it.`);
    if (keyList(specs.find((spec) => spec.name === from)?.options.primaryKey).length === 0) {
      throw refuse(
        `Transformer "${name}" is incremental, so it keeps a cursor for each row of "${from}". Give "${from}" a "primaryKey".`,
      );
    }
  }
  if (!unit.resource.options.incremental) return;
  const isPiecewise = unit.resource.options.incremental.commitEvery !== undefined;
  for (const { name, options } of specs) {
    const { writeDisposition, mergeKey } = options;
    const whole =
      writeDisposition === 'replace' || writeDisposition === 'scd2'
        ? `writeDisposition: '${writeDisposition}'`
        : keyList(mergeKey).length > 0 && 'a "mergeKey"';
    if (isPiecewise && whole)
      throw refuse(`"${name}" has ${whole}, which needs all its rows in one commit. Remove "commitEvery".`);
  }
}

function checkAbilities({ name, options }: ResourceSpec, { dispositions, partitionTransforms }: Abilities): void {
  const { writeDisposition = 'append', selected } = options;
  const quoted = (choices: readonly string[]): string => choices.map((choice) => `'${choice}'`).join(', ');
  if (selected === false) return;
  if (!dispositions.includes(writeDisposition)) {
    throw refuse(
      `"${name}" has writeDisposition: '${writeDisposition}', which this destination cannot do. Use one of ${quoted(dispositions)}, or another destination.`,
    );
  }
  const lacking =
    partitionTransforms && partitionList(options).find(({ transform }) => !partitionTransforms.includes(transform));
  if (lacking)
    throw refuse(
      `"${name}" is partitioned by '${lacking.transform}', which this destination cannot do. Use one of ${quoted(partitionTransforms)}.`,
    );
}

/** Refuses, before anything is read, what could not load rightly. */
export function checkUnits(units: readonly Unit[], context: Pick<OutputContext, 'settings' | 'abilities'>): void {
  const replacers = new Map<string, Unit>();
  const ids = new Set<string>();
  for (const unit of units) {
    checkUnit(unit);
    for (const spec of specsOf(unit)) checkAbilities(spec, context.abilities);
    if (!context.settings.chunkedLoad && unit.resource.options.incremental?.commitEvery) {
      throw refuse(
        `"${unit.resource.name}" has "commitEvery", but chunkedLoad: false commits only once. Remove one of them.`,
      );
    }
    for (const { name, options } of specsOf(unit)) {
      const id = JSON.stringify([unit.source, name]);
      if (ids.has(id))
        throw refuse(
          `The source "${unit.source}" has two resources named "${name}", which would share their state. Rename one of them, or the source.`,
        );
      ids.add(id);
      const { table = name, writeDisposition, selected } = options;
      if (writeDisposition !== 'replace' || selected === false || typeof table !== 'string') continue;
      const stored = rootTableName(table, context);
      const other = replacers.get(stored.toLowerCase()) ?? unit;
      if (other !== unit)
        throw twoReplace(stored, `${other.source}.${other.resource.name}`, `${unit.source}.${unit.resource.name}`);
      replacers.set(stored.toLowerCase(), unit);
    }
  }
}

// Validates a change log's options, pages and tables. Connectors may be plain JavaScript, so their types prove nothing.
import {
  checkOptions,
  checkResourceOptions,
  isRecord,
  keyList,
  oneOf,
  parseDuration,
  PipelineError,
  RESOURCE_RULES,
  rules,
  wholeNumber,
  type Abilities,
  type ChangeBatch,
  type ChangeLogResource,
  type ChangePage,
  type ChangeTable,
  type OptionRule,
  type ResourceOptions,
} from '@millrace/core';
import type { Data } from 'apache-arrow';
import { TablePlan } from '../lineage/table-plan.js';
import { describeValue } from '../normalize/values/plain-values.js';

const OPERATIONS = ['insert', 'update', 'patch', 'delete', 'batch', 'alter', 'truncate', 'checkpoint'];
const DURATION: OptionRule = {
  expected: "a duration such as '500ms' or '30s'",
  accepts: (value) => parseDuration(value) !== undefined,
};
const ROW_OPERATIONS = OPERATIONS.slice(0, OPERATIONS.indexOf('batch'));
const ARROW_BATCH: OptionRule = {
  expected: 'an Arrow RecordBatch',
  accepts: (value) =>
    isRecord(value) && isRecord(value.schema) && Array.isArray((value.data as Data | undefined)?.children),
};
const DATE: OptionRule = {
  expected: 'a valid Date',
  accepts: (value) => value instanceof Date && !Number.isNaN(value.getTime()),
};
const LIST: OptionRule = { expected: 'an array', accepts: Array.isArray };
const ANY_VALUE: OptionRule = { expected: 'JSON data', accepts: () => true };

const { onBadRow, maxBadRows, after, primaryKey, columns, mask } = RESOURCE_RULES;
const { maxTableNesting, schemaContract, partitionBy, clusterBy } = RESOURCE_RULES;
const TABLE_RULES = {
  name: rules.text,
  primaryKey,
  writeDisposition: oneOf('merge', 'scd2'),
  columns,
  nativeTypes: rules.object,
  mask,
  deletes: RESOURCE_RULES.deletes,
  maxTableNesting,
  schemaContract,
  partitionBy,
  clusterBy,
};
const COLUMN_RULES = {
  type: ANY_VALUE,
  precision: ANY_VALUE,
  scale: ANY_VALUE,
  unit: ANY_VALUE,
  nullable: oneOf(true),
};

const invalid = (message: string): PipelineError => new PipelineError('INVALID_SOURCE', message);

export function checkChangeLog({ name, options = {}, commitEvery = {} }: ChangeLogResource): void {
  checkOptions(`Change log "${name}"`, options, { onBadRow, maxBadRows, after });
  checkOptions(`Change log "${name}", commitEvery`, commitEvery, {
    rows: wholeNumber(1),
    time: DURATION,
    idleTime: DURATION,
  });
}

function checkBatch(subject: string, batch: ChangeBatch): void {
  const allowed = { operation: rules.text, table: rules.object, rows: ARROW_BATCH, changes: LIST, fields: LIST };
  checkOptions(subject, batch, allowed, ['table']);
  const rowCount = batch.rows?.numRows ?? 0;
  const hasKey = keyList(batch.table.primaryKey).length > 0;
  let rowsBefore = 0;
  for (const change of batch.changes ?? []) {
    if (!isRecord(change) || !ROW_OPERATIONS.includes(change.operation))
      throw invalid(`${subject} needs an "operation" in each of its "changes": ${ROW_OPERATIONS.join(', ')}.`);
    const { operation, previousKey, after = rowCount } = change;
    if (!Number.isInteger(after) || after < rowsBefore || after > rowCount)
      throw invalid(`${subject} needs its "changes" in their order, each "after" 0 to ${rowCount} of its "rows".`);
    if (previousKey && operation !== 'update' && operation !== 'patch')
      throw invalid(`${subject} may have a "previousKey" only for an update or a patch.`);
    if (operation !== 'insert' && !hasKey)
      throw invalid(`${subject} may only insert, since the table "${batch.table.name}" has no "primaryKey".`);
    rowsBefore = after;
  }
}

export function checkChangePage(page: ChangePage): void {
  if (!isRecord(page) || !OPERATIONS.includes(page.operation))
    throw invalid(
      `A change log gave ${describeValue(page)}. Each page needs an "operation": ${OPERATIONS.join(', ')}.`,
    );
  const subject = `A page with operation: '${page.operation}'`;
  const operation = rules.text;
  if (page.operation === 'checkpoint')
    return checkOptions(subject, page, { operation, position: ANY_VALUE, time: DATE }, ['position']);
  if (page.operation === 'truncate')
    return checkOptions(subject, page, { operation, table: rules.object, reason: rules.text }, ['table']);
  if (page.operation === 'alter')
    return checkOptions(subject, page, { operation, table: rules.object, types: rules.object, changes: LIST }, [
      'table',
    ]);
  if (page.operation === 'batch') return checkBatch(subject, page);

  const mayChangeKeys = page.operation === 'update' || page.operation === 'patch';
  const allowed = { operation, table: rules.object, rows: LIST, fields: LIST };
  checkOptions(subject, page, mayChangeKeys ? { ...allowed, previousKeys: LIST } : allowed, ['table', 'rows']);
  if (page.previousKeys && page.previousKeys.length !== page.rows.length)
    throw invalid(
      `${subject} needs one entry in "previousKeys" for each row. Give undefined where the key is the same.`,
    );
  if (page.operation !== 'insert' && keyList(page.table.primaryKey).length === 0)
    throw invalid(`${subject} must say which rows it changes, but the table "${page.table.name}" has no "primaryKey".`);
}

/** Checks a table's definition, and gives it as the options of a resource that would write that table. */
function toResourceOptions(table: ChangeTable, { dispositions }: Abilities): ResourceOptions {
  checkOptions('The table of a change', table, TABLE_RULES, ['name']);
  const { name, nativeTypes: _nativeTypes, ...tableOptions } = table;
  for (const [key, column] of Object.entries(tableOptions.columns ?? {}))
    checkOptions(`Table "${name}", column "${key}"`, column, COLUMN_RULES);
  const key = keyList(tableOptions.primaryKey);
  if (key.length > 0 && key.every((path) => tableOptions.columns?.[path]?.nullable))
    throw invalid(`The "primaryKey" of "${name}" needs at least one part that is not nullable.`);
  const hasHistory = table.writeDisposition === 'scd2';
  if (hasHistory && (key.length === 0 || key.some((path) => tableOptions.columns?.[path]?.nullable)))
    throw invalid(`The history of "${name}" needs a "primaryKey" with no part that is nullable.`);
  const writeDisposition = key.length > 0 ? (table.writeDisposition ?? 'merge') : 'append';
  if (!dispositions.includes(writeDisposition))
    throw new PipelineError(
      'INVALID_OPTION',
      `The changes to "${name}" need a destination that can ${writeDisposition}, and this one cannot.`,
    );
  const options = { ...tableOptions, writeDisposition, ...(hasHistory && { mergeKey: key }) } as const;
  checkResourceOptions(name, options);
  return options;
}

/** Checks a table's definition, and plans it as if it were the only table of the log's resource. */
export function planChangeTable(resource: string, table: ChangeTable, abilities: Abilities): TablePlan {
  return new TablePlan({ name: resource, options: toResourceOptions(table, abilities) }, undefined, 0);
}

import { checkOptions, either, isRecord, listOf, oneOf, rules, wholeNumber, type OptionRule } from './check.js';
import { PipelineError } from './errors.js';
import type { PartitionField } from './destination.js';
import { findMaskProblem } from './mask.js';
import {
  CONTRACT_MODES,
  DELETE_MODES,
  PARTITION_TRANSFORMS,
  WRITE_DISPOSITIONS,
  type ColumnOptions,
  type ResourceOptions,
  type RunOptions,
} from './options.js';
import { parseDuration } from './quantities.js';
import { SETTING_RULES } from './settings.js';
import { DATA_TYPES, DEFAULT_SCALE, MAX_PRECISION } from './types.js';

const keys = either(rules.text, listOf(rules.text));
const order = oneOf('asc', 'desc');
const mode = oneOf(...CONTRACT_MODES);
const cursorValue: OptionRule = {
  expected: 'a string, a number, a bigint or a Date',
  accepts: (value) =>
    typeof value === 'string' ||
    typeof value === 'bigint' ||
    Number.isFinite(value instanceof Date ? value.getTime() : value),
};

export const RESOURCE_RULES: Readonly<Record<keyof ResourceOptions, OptionRule>> = {
  table: either(rules.text, rules.callable),
  writeDisposition: oneOf(...WRITE_DISPOSITIONS),
  primaryKey: keys,
  mergeKey: keys,
  columns: rules.object,
  mask: rules.object,
  maxTableNesting: wholeNumber(0),
  schemaContract: rules.object,
  onSchemaChange: oneOf('follow', 'fail'),
  validate: {
    expected: 'a Standard Schema validator',
    accepts: (value) => (isRecord(value) || typeof value === 'function') && '~standard' in value,
  },
  onBadRow: oneOf('fail', 'quarantine'),
  onBadFile: oneOf('fail', 'quarantine'),
  maxBadRows: wholeNumber(0),
  incremental: rules.object,
  deletes: oneOf(...DELETE_MODES),
  partitionBy: either(rules.text, rules.object, listOf(either(rules.text, rules.object))),
  clusterBy: keys,
  selected: rules.flag,
  after: keys,
  pageSize: SETTING_RULES.pageSize,
  extractParallelism: SETTING_RULES.extractParallelism,
  loaderFileSize: SETTING_RULES.loaderFileSize,
  fileMaxBytes: SETTING_RULES.fileMaxBytes,
};

export const COMMON_RUN_RULES: Readonly<Record<string, OptionRule>> = {
  refresh: rules.flag,
  idempotencyKey: rules.text,
  signal: { expected: 'an AbortSignal', accepts: (value) => value instanceof AbortSignal },
};

export const RUN_RULES: Readonly<Record<string, OptionRule>> = {
  ...COMMON_RUN_RULES,
  backfill: rules.object,
  dryRun: rules.flag,
};

export function checkRunOptions(caller: string, options: RunOptions): void {
  checkOptions(caller, options, RUN_RULES);
  if (!options.backfill) return;
  checkOptions(`${caller}, backfill`, options.backfill, { from: cursorValue, to: cursorValue }, ['from', 'to']);
  if (!options.refresh) return;
  const problem = '"refresh" replaces all rows, and "backfill" reads only some. Give one of them.';
  throw new PipelineError('INVALID_OPTION', `${caller}: ${problem}`);
}

const COLUMN_RULES: Readonly<Record<keyof ColumnOptions, OptionRule>> = {
  type: oneOf(...DATA_TYPES),
  nullable: rules.flag,
  precision: wholeNumber(1, MAX_PRECISION),
  scale: wholeNumber(0, MAX_PRECISION),
  unit: oneOf('s', 'ms', 'us'),
  dedupSort: order,
  hardDelete: rules.flag,
};

const INCREMENTAL_RULES: Readonly<Record<string, OptionRule>> = {
  cursor: rules.text,
  initialValue: cursorValue,
  endValue: cursorValue,
  lag: {
    expected: "a number, 0 or more, or a duration such as '90s', '1h' or '2d'",
    accepts: (value) =>
      typeof value === 'number' ? Number.isFinite(value) && value >= 0 : parseDuration(value) !== undefined,
  },
  direction: order,
  onNull: oneOf('fail', 'include', 'exclude'),
  rowOrder: order,
  commitEvery: wholeNumber(1),
};

export const keyList = (key: string | readonly string[] | undefined): readonly string[] =>
  typeof key === 'string' ? [key] : (key ?? []);

const PARTITION_RULES: Readonly<Record<keyof PartitionField, OptionRule>> = {
  column: rules.text,
  transform: oneOf(...PARTITION_TRANSFORMS),
  buckets: wholeNumber(1, 2 ** 31 - 1),
};

/** Returns `partitionBy` as a list of fields. Each `column` is still a path in the source's spelling. */
export function partitionList({ partitionBy = [] }: ResourceOptions): PartitionField[] {
  return [partitionBy].flat().map((key) => (typeof key === 'string' ? { column: key, transform: 'identity' } : key));
}

function findColumnProblem({ type, precision, scale, unit }: ColumnOptions): string | undefined {
  if ((precision !== undefined || scale !== undefined) && type !== 'decimal')
    return `"precision" and "scale" need type: 'decimal'.`;
  if (precision !== undefined && (scale ?? DEFAULT_SCALE) > precision)
    return `"scale" (${scale ?? DEFAULT_SCALE}) cannot exceed "precision" (${precision}). Give a smaller scale.`;
  if (unit && type !== 'timestamp' && type !== 'datetime') return `"unit" needs type: 'timestamp' or 'datetime'.`;
  return undefined;
}

function findWriteProblem(options: ResourceOptions): string | undefined {
  const { writeDisposition = 'append', incremental } = options;
  const columns = Object.values(options.columns ?? {});
  const hasPrimaryKey = keyList(options.primaryKey).length > 0;
  const hasMergeKey = keyList(options.mergeKey).length > 0;
  const matchesRows = writeDisposition === 'merge' || writeDisposition === 'scd2';
  const sorts = columns.filter((column) => column?.dedupSort).length;
  if (writeDisposition === 'merge' && !hasPrimaryKey && !hasMergeKey)
    return `writeDisposition: 'merge' needs a "primaryKey" or a "mergeKey".`;
  if (sorts > 1) return 'only one column can have "dedupSort".';
  if (sorts > 0 && !(matchesRows && hasPrimaryKey))
    return `"dedupSort" needs a "primaryKey" and writeDisposition: 'merge' or 'scd2'.`;
  if (columns.some((column) => column?.hardDelete) && !matchesRows)
    return `"hardDelete" needs writeDisposition: 'merge' or 'scd2'.`;
  if (options.maxBadRows !== undefined && options.onBadRow !== 'quarantine')
    return `"maxBadRows" needs onBadRow: 'quarantine'.`;
  if (incremental?.cursor === undefined) return undefined;
  if (incremental.lag !== undefined && !matchesRows)
    return `"lag" reads rows again, which would repeat them. Use writeDisposition: 'merge' or 'scd2'.`;
  if (writeDisposition === 'scd2' && !hasMergeKey)
    return 'an incremental scd2 load needs a "mergeKey", or it would retire every row that it did not read again.';
  const direction = incremental.direction ?? 'asc';
  if (incremental.commitEvery === undefined) return undefined;
  if (incremental.rowOrder !== direction)
    return `"commitEvery" needs rowOrder: '${direction}', or a resumed run would skip rows.`;
  if (incremental.endValue !== undefined && !matchesRows)
    return (
      `with "endValue" no cursor is kept, so a resumed run would repeat the pieces of "commitEvery". ` +
      `Use writeDisposition: 'merge'.`
    );
  return undefined;
}

/** Whether a resource finds its deleted rows by comparing keys. A snapshot drops them by itself. */
export function comparesKeys({ deletes = 'keep', writeDisposition, mergeKey }: ResourceOptions): boolean {
  const keepsRows = writeDisposition === 'merge' || (writeDisposition === 'scd2' && keyList(mergeKey).length > 0);
  return deletes !== 'keep' && keepsRows;
}

export function findDeletesProblem(options: ResourceOptions): string | undefined {
  const { deletes, writeDisposition = 'append', primaryKey, table, selected } = options;
  if (deletes === undefined || selected === false) return undefined;
  const needsMerge = `deletes: '${deletes}' needs a "primaryKey" and writeDisposition: 'merge'.`;
  if (writeDisposition === 'replace') return deletes === 'remove' ? undefined : needsMerge;
  if (deletes === 'keep')
    return writeDisposition === 'scd2' && !comparesKeys({ ...options, deletes: 'remove' }) ? needsMerge : undefined;
  if (writeDisposition === 'append' || (writeDisposition === 'merge' && keyList(primaryKey).length === 0))
    return needsMerge;
  if (typeof table === 'function' && comparesKeys(options))
    return `deletes: '${deletes}' needs one fixed "table". Make a resource for each table.`;
  return undefined;
}

/** Refuses options that are unknown, ill-formed or at odds with each other. */
export function checkResourceOptions(name: string, options: ResourceOptions): void {
  const owner = `Resource "${name}"`;
  const refuse = (where: string, problem: string | undefined): void => {
    if (problem) throw new PipelineError('INVALID_OPTION', `${where}: ${problem}`);
  };
  checkOptions(owner, options, RESOURCE_RULES);
  checkOptions(`${owner}, schemaContract`, options.schemaContract ?? {}, {
    tables: mode,
    columns: mode,
    dataType: mode,
  });
  const { commitEvery, ...cursorOptions } = options.incremental ?? {};
  const isForFiles = commitEvery !== undefined && Object.values(cursorOptions).every((value) => value === undefined);
  if (options.incremental)
    checkOptions(`${owner}, incremental`, options.incremental, INCREMENTAL_RULES, isForFiles ? [] : ['cursor']);
  for (const [key, column = {}] of Object.entries(options.columns ?? {})) {
    checkOptions(`${owner}, column "${key}"`, column, COLUMN_RULES);
    refuse(`${owner}, column "${key}"`, findColumnProblem(column));
  }
  for (const field of partitionList(options)) {
    checkOptions(`${owner}, partitionBy`, field, PARTITION_RULES, ['column', 'transform']);
    if ((field.transform === 'bucket') !== (field.buckets !== undefined))
      refuse(`${owner}, partitionBy`, `transform: 'bucket' and "buckets" go together.`);
  }
  const hasDuplicates = (list: readonly unknown[]): boolean =>
    new Set(list.map((each) => JSON.stringify(each))).size < list.length;
  if (hasDuplicates(partitionList(options)) || hasDuplicates(keyList(options.clusterBy)))
    refuse(owner, '"partitionBy" and "clusterBy" take each key once.');
  refuse(owner, findWriteProblem(options));
  refuse(owner, findMaskProblem(options));
  refuse(owner, findDeletesProblem(options));
}

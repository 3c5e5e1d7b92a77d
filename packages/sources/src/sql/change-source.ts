// The `changes` option of `sqlDatabase`: what may go with it, and the change log that it makes.
import { checkOptions, PipelineError, type ChangeLogResource, type OptionRule } from '@millrace/connector';
import type { DatabaseAddress } from './address.js';
import { listHeld, type ServerNames } from './changes/held-objects.js';
import type { NamedTables, SqlDatabaseOptions, SqlDatabaseTableOptions } from './options.js';

/** What a change log is asked to read. */
export interface ChangeRequest {
  /** The source's identity in state. */
  readonly source: string;
  readonly address: DatabaseAddress;
  readonly options: SqlDatabaseOptions;
  readonly named: NamedTables | undefined;
  /** The names that the user gave, if any. */
  readonly slot?: string;
  readonly publication?: string;
}

const SERVER_NAME: OptionRule = {
  expected: 'a name of up to 63 lower-case letters, digits and underscores',
  accepts: (value) => typeof value === 'string' && /^[a-z0-9_]{1,63}$/.test(value),
};
const TABLE_OPTIONS = [
  'columns',
  'mask',
  'deletes',
  'writeDisposition',
  'includeColumns',
  'excludeColumns',
  'onSchemaChange',
  'schemaContract',
  'partitionBy',
  'clusterBy',
];
/** All the tables are one resource, so these hold for all or for none. */
const RESOURCE_OPTIONS = ['onBadRow', 'maxBadRows', 'after'];

function checkTableOptions(subject: string, options: SqlDatabaseTableOptions, allowed: readonly string[]): void {
  const isRefused = ([name, value]: [string, unknown]): boolean =>
    value !== undefined &&
    (!allowed.includes(name) ||
      typeof value === 'function' ||
      (name === 'writeDisposition' && value !== 'merge' && value !== 'scd2'));
  const [name] = Object.entries(options).find(isRefused) ?? [];
  if (name === undefined) return;
  const advice = RESOURCE_OPTIONS.includes(name)
    ? 'Give it in "defaults", for all the tables.'
    : 'Remove it, or load the table with another sqlDatabase(), without "changes".';
  throw new PipelineError('INVALID_OPTION', `${subject}: this "${name}" does not go with "changes". ${advice}`);
}

export function defineChangeLog(given: Omit<ChangeRequest, 'slot' | 'publication'>): ChangeLogResource {
  const { address, options, named } = given;
  const { owner } = address;
  const { changes, defaults = {} } = options;
  if (address.kind === 'sqlite')
    throw new PipelineError(
      'INVALID_OPTION',
      `${owner}: "changes" needs PostgreSQL, MySQL or MariaDB. For this database, use a cursor with deletes: 'remove'.`,
    );
  const names = typeof changes === 'object' ? changes : {};
  if (address.kind === 'mysql' && Object.values(names).some((name) => name !== undefined))
    throw new PipelineError(
      'INVALID_OPTION',
      `${owner}: only PostgreSQL has slots and publications. Give changes: true.`,
    );
  checkOptions(`${owner}, changes`, names, { slot: SERVER_NAME, publication: SERVER_NAME });
  checkTableOptions(`${owner}, defaults`, defaults, [...TABLE_OPTIONS, ...RESOURCE_OPTIONS]);
  for (const [table, own] of named ?? [])
    checkTableOptions(`${owner}, table "${table}"`, own, [...TABLE_OPTIONS, 'table']);

  const { onBadRow, maxBadRows, after } = defaults;
  return {
    name: 'changes',
    options: { onBadRow, maxBadRows, after },
    ...(address.kind === 'postgres' && {
      listHeld: (position) => listHeld(position as ServerNames, { address, ...names }),
    }),
    async open(context) {
      const { openChangeLog } = await (address.kind === 'mysql'
        ? import('./binlog/log.js')
        : import('./changes/log.js'));
      return openChangeLog({ ...given, ...names }, context);
    },
  };
}

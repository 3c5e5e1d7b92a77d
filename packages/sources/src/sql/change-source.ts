// The `changes` option of `sqlDatabase`: what may go with it, and the change log that it makes.
import {
  checkChangeOptions,
  checkOptions,
  PipelineError,
  type ChangeLogResource,
  type OptionRule,
} from '@millrace/connector';
import type { DatabaseAddress } from './address.js';
import { listHeld, type ServerNames } from './changes/held-objects.js';
import type { NamedTables, SqlDatabaseOptions } from './options.js';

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
const OWN_TABLE_OPTIONS = ['includeColumns', 'excludeColumns', 'onSchemaChange'];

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
  checkChangeOptions(owner, { defaults, named, noun: 'table', extra: OWN_TABLE_OPTIONS });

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

// What the server must allow for its log to be read, and how far that log goes.
import { lostPosition, PipelineError, systemErrorCode } from '@millrace/connector';
import type { DatabaseAddress } from '../address.js';
import { refuse } from '../changes/planned-table.js';
import { connect } from '../connect.js';
import { dialect } from '../mysql/dialect.js';
import type { MysqlSession } from '../mysql/session.js';
import { firstRow } from '../session.js';
import { isBefore, type LogPoint } from './place.js';
import type { TableName } from './table-map.js';

export const connectMysql = (address: DatabaseAddress, signal: AbortSignal): Promise<MysqlSession> =>
  connect(address, signal) as Promise<MysqlSession>;

export const isDenied = (error: unknown): boolean => /^ER_\w*ACCESS_DENIED/.test(systemErrorCode(error) ?? '');

const VARIABLES = `
  version server_uuid server_id log_bin binlog_format binlog_row_image binlog_row_metadata binlog_row_value_options
  log_slave_updates log_replica_updates gtid_slave_pos wsrep_on lower_case_table_names innodb_native_foreign_keys
  sync_binlog innodb_flush_log_at_trx_commit`;
const NEEDED_SETTINGS = {
  binlog_format: 'ROW',
  binlog_row_image: 'FULL',
  binlog_row_metadata: 'FULL',
  binlog_row_value_options: '',
};

/** MariaDB's status has the end of what has committed. In a transaction, it is that of the transaction's snapshot. */
const SHOW_SNAPSHOT_POINT = "SHOW STATUS LIKE 'binlog\\_snapshot\\_%'";

export class Server {
  readonly isMariadb: boolean;
  /** It tells this server from any other, whose places in the log would mean something else. */
  readonly id: string;
  /** From 9.6, MySQL logs the rows that a foreign key's action changes. */
  readonly logsCascades: boolean;
  /** Whether the log and the tables are sure to have the same transactions after a crash. */
  readonly survivesCrashes: boolean;
  private readonly showStatus: string;

  private constructor(
    readonly control: MysqlSession,
    private readonly label: string,
    private readonly variables: ReadonlyMap<string, string>,
  ) {
    const version = variables.get('version') ?? '';
    this.isMariadb = version.includes('MariaDB');
    this.id = variables.get('server_uuid') ?? variables.get('server_id') ?? '';
    this.logsCascades = variables.get('innodb_native_foreign_keys') === 'OFF';
    // MariaDB's 3 also writes each commit to disk.
    this.survivesCrashes =
      variables.get('sync_binlog') === '1' &&
      ['1', '3'].includes(variables.get('innodb_flush_log_at_trx_commit') ?? '');
    this.showStatus = this.isMariadb || /^8\.[01]\./.test(version) ? 'SHOW MASTER STATUS' : 'SHOW BINARY LOG STATUS';
  }

  static async describe(control: MysqlSession, { label }: DatabaseAddress): Promise<Server> {
    const names = VARIABLES.trim().replace(/\s+/g, "', '");
    const rows = await control.query<[string, string]>(`SHOW GLOBAL VARIABLES WHERE variable_name IN ('${names}')`);
    return new Server(control, label, new Map(rows));
  }

  /** Gives the form in which the server compares the names of tables and schemas. */
  foldName(name: string): string {
    return this.variables.get('lower_case_table_names') === '0' ? name : name.toLowerCase();
  }

  /** Gives the same text for all the spellings of one table. */
  identify({ schema, name }: TableName): string {
    return this.foldName(`${schema}\0${name}`);
  }

  checkSettings(): void {
    const { variables, isMariadb } = this;
    if (!variables.has('binlog_row_metadata'))
      throw this.refuse('"changes" needs MySQL 8.0 or MariaDB 10.5, or later.');
    const wrong = Object.entries(NEEDED_SETTINGS).filter(([name, value]) => (variables.get(name) ?? value) !== value);
    const lines = wrong.map(([name, value]) => `${name} = '${value}'`);
    if (variables.get('log_bin') !== 'ON')
      throw this.refuse(
        'it keeps no binary log. Put this under [mysqld] in its configuration, and restart it: ' +
          ['log_bin = binlog', ...lines].join(', '),
      );
    if (wrong.length === 0) return;
    const statements = lines.map((line) => `SET ${isMariadb ? 'GLOBAL' : 'PERSIST'} ${line};`);
    const lasting = isMariadb ? ' Put the same in its configuration, so that it outlasts a restart.' : '';
    throw this.refuse(
      `its binary log lacks what is needed. Have an administrator run: ${statements.join(' ')}${lasting}`,
    );
  }

  /** A filter goes by a session's default database, so it may leave out a TRUNCATE of any table. */
  async checkIsComplete(): Promise<void> {
    const { control, variables } = this;
    const [, , only, ignored] = firstRow(await control.query(this.showStatus));
    if (only || ignored)
      throw this.refuse(
        `its log is filtered. Remove ${only ? 'binlog_do_db' : 'binlog_ignore_db'} from its configuration, and restart it.`,
      );

    const setting = variables.has('log_replica_updates') ? 'log_replica_updates' : 'log_slave_updates';
    if (variables.get(setting) === 'ON') return;
    const isReplica = this.isMariadb
      ? variables.get('gtid_slave_pos') !== '' || variables.get('wsrep_on') === 'ON'
      : (await control.query('SHOW REPLICA STATUS')).length > 0;
    if (isReplica)
      throw this.refuse(`it is a replica that does not log what it gets. Restart it with ${setting} = ON.`);
  }

  /** Tries what each privilege allows, since one may come through a role. `readLog` tries to read the log. */
  async checkGrants(readLog: () => Promise<unknown>, needsLock: boolean): Promise<void> {
    const { control } = this;
    const trials: Record<string, () => Promise<unknown>> = {
      'REPLICATION SLAVE': readLog,
      'REPLICATION CLIENT': () => control.query(this.showStatus),
      ...(needsLock && {
        // There is no such table, so nothing is flushed.
        RELOAD: () => control.query('FLUSH LOCAL TABLES _mr_none._mr_none'),
        PROCESS: () => control.query('SELECT 1 FROM information_schema.innodb_trx LIMIT 1'),
      }),
    };
    const missing: string[] = [];
    for (const [privilege, attempt] of Object.entries(trials)) {
      await attempt().catch((error: unknown) => {
        if (!isDenied(error)) throw error;
        missing.push(privilege);
      });
    }
    if (missing.length > 0) throw await this.deny([`${missing.join(', ')} ON *.*`]);
  }

  /** Makes the error that asks for these grants. */
  async deny(grants: readonly string[]): Promise<PipelineError> {
    const [account = ''] = firstRow(await this.control.query<[string]>('SELECT CURRENT_USER()'));
    const at = account.lastIndexOf('@');
    const user = `${dialect.quote(account.slice(0, at))}@${dialect.quote(account.slice(at + 1))}`;
    const statements = grants.map((grant) => `GRANT ${grant} TO ${user};`);
    return new PipelineError(
      'ACCESS_DENIED',
      `This user may not read the changes of ${this.label}. Have an administrator run: ${statements.join(' ')}`,
    );
  }

  async findLogEnd(session: MysqlSession = this.control): Promise<LogPoint> {
    const rows = await session.query<string[]>(this.isMariadb ? SHOW_SNAPSHOT_POINT : this.showStatus);
    const [file = '', offset] = this.isMariadb ? rows.map(([, value]) => value) : firstRow(rows);
    return { file: file.slice(file.lastIndexOf('/') + 1), offset: Number(offset) };
  }

  /** Gives the server's time, in seconds since 1970. */
  async readClock(): Promise<number> {
    return Number(firstRow(await this.control.query<[string]>('SELECT UNIX_TIMESTAMP(NOW(3))'))[0]);
  }

  /** Gives the size of the log after a point. It throws if the log does not have that point. */
  async measureLogAfter(point: LogPoint): Promise<number> {
    const rows = await this.control.query<[string, string]>('SHOW BINARY LOGS');
    const files = rows.map(([file, size]) => ({ file, offset: Number(size) }));
    const index = files.findIndex(({ file }) => file === point.file);
    const own = files[index];
    if (!own) {
      const wasPurged = files.every((file) => isBefore(point, file));
      const cause = wasPurged ? 'has purged the file' : 'has reset its log or is another one, and has no file';
      throw lostPosition(`the server ${cause} ${point.file}`);
    }
    if (isBefore(own, point)) throw lostPosition(`the server's file ${point.file} ends before the stored position`);
    return files.slice(index).reduce((sum, { offset }) => sum + offset, -point.offset);
  }

  private refuse(problem: string): PipelineError {
    return refuse(`Cannot read the changes of ${this.label}: ${problem}`);
  }
}

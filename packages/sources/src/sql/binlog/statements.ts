// What a statement in the log means for the tables. One that is not known to leave the rows alone counts as changing them.
import { isAscii } from 'node:buffer';
import { ByteReader } from './byte-reader.js';
import { EVENT, inflateMariadb, type LogEvent } from './events.js';
import { Tokens, type Quoting, type TokenList } from './sql-tokens.js';
import type { TableName } from './table-map.js';

/** An ALTER TABLE that keeps every row. */
export interface Alteration {
  readonly kind: 'alter';
  readonly table: TableName;
  /** The columns that may have new values. */
  readonly columns: string[];
  /** Whether every text column may. */
  convertsText: boolean;
  readonly renames: [from: string, to: string][];
  /** The tables whose changes cascade into this one through a new foreign key. */
  readonly parents: TableName[];
}

export type Statement =
  | { readonly kind: 'begin' | 'commit' | 'rollback' | 'partialRollback' | 'xaStart' | 'harmless' }
  | { readonly kind: 'xaEnd' | 'xaCommit' | 'xaRollback'; readonly xid: string }
  /** A change that was logged as a statement. Through triggers, views and functions it may reach any table. */
  | { readonly kind: 'unknownRows' }
  /** A migration whose names cannot be read, since they are in a client's own character set. */
  | { readonly kind: 'unknownNames'; readonly readable: Statement }
  | { readonly kind: 'dropSchema'; readonly schema: string }
  | { readonly kind: 'truncate'; readonly table: TableName }
  /** After it, these tables may have any rows. An ALTER TABLE may do more besides. */
  | {
      readonly kind: 'remake';
      readonly tables: readonly TableName[];
      /** Those of them that may have got the rows of another. */
      readonly filled?: readonly TableName[];
      readonly alteration?: Alteration;
    }
  | Alteration;

const HARMLESS: Statement = { kind: 'harmless' };
const UNKNOWN_ROWS: Statement = { kind: 'unknownRows' };

const listWords = (text: string): string[] => text.trim().split(/\s+/);

const HARMLESS_VERBS = listWords('SAVEPOINT RELEASE GRANT REVOKE FLUSH ANALYZE OPTIMIZE SET INSTALL UNINSTALL');
const OBJECT_KINDS = listWords(`
  TABLE TABLES DATABASE SCHEMA TEMPORARY INDEX VIEW TRIGGER EVENT FUNCTION PROCEDURE PACKAGE LIBRARY SEQUENCE USER ROLE
  SERVER TABLESPACE LOGFILE INSTANCE RESOURCE REFERENCE POLICY`);
/** What may follow ADD, other than a column. */
const CONSTRAINT_WORDS = listWords('INDEX KEY UNIQUE FULLTEXT SPATIAL CONSTRAINT FOREIGN PRIMARY CHECK PARTITION');
const HARMLESS_CLAUSES = listWords(`
  ALTER ALGORITHM LOCK FORCE WITH WITHOUT COMMENT AUTO_INCREMENT DEFAULT CHARACTER CHARSET COLLATE ENGINE ROW_FORMAT
  KEY_BLOCK_SIZE COMPRESSION ENCRYPTION STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES ENABLE DISABLE ANALYZE
  OPTIMIZE CHECK REBUILD COALESCE REMOVE PARTITION`);

/** Notes what one clause of an ALTER TABLE does. Gives false if it may add or remove rows. */
function readClause(clause: TokenList, alteration: Alteration): boolean {
  const { words } = clause;
  const tokens = clause.read();
  if (tokens.isAtEnd) return true;
  if (words.has('VERSIONING') || (words.has('ENGINE') && words.has('BLACKHOLE'))) return false;
  if (words.has('REFERENCES') && (words.has('CASCADE') || words.has('NULL'))) {
    const reference = clause.read();
    reference.find('REFERENCES');
    const parent = reference.takeTable(alteration.table.schema);
    if (reference.find('CASCADE', 'SET')) alteration.parents.push(parent);
  }

  const verb = tokens.word;
  tokens.take();
  const isOnColumn = tokens.accept('COLUMN');
  if (verb === 'ADD' && !isOnColumn && CONSTRAINT_WORDS.includes(tokens.word)) return true;
  if (verb === 'RENAME' && !isOnColumn) return tokens.accept('INDEX', 'KEY');
  tokens.skipIfExists();
  switch (verb) {
    case 'ADD':
    case 'MODIFY':
      alteration.columns.push(...(tokens.word === '(' ? tokens.takeNames() : [tokens.take()]));
      return true;
    case 'CHANGE':
    case 'RENAME': {
      const from = tokens.take();
      tokens.accept('TO');
      const to = tokens.take();
      alteration.columns.push(to);
      alteration.renames.push([from, to]);
      return true;
    }
    case 'CONVERT':
      alteration.convertsText = true;
      return tokens.accept('TO');
    case 'DROP':
      return !tokens.accept('PARTITION');
    // The rows of a value that no list names any more are lost.
    case 'REORGANIZE':
      return !words.has('IN');
    default:
      return HARMLESS_CLAUSES.includes(verb);
  }
}

/** Gives the table that a clause renames this one to, or exchanges a partition with. */
function findOtherTables(clause: TokenList, { schema }: TableName): TableName[] {
  return [schema, undefined].flatMap((defaultSchema) => {
    const tokens = clause.read();
    if (!tokens.find('RENAME', 'TABLE') || tokens.accept('COLUMN', 'INDEX', 'KEY')) return [];
    tokens.accept('TO', 'AS', '=');
    return [tokens.takeTable(defaultSchema)];
  });
}

function readAlter(tokens: Tokens, mayDropRows: boolean): Statement {
  const table = tokens.takeTable();
  if (tokens.accept('WAIT')) tokens.take();
  tokens.accept('NOWAIT');
  const clauses = tokens.takeParts();
  const alteration: Alteration = { kind: 'alter', table, columns: [], convertsText: false, renames: [], parents: [] };
  const risky = clauses.filter((clause) => !readClause(clause, alteration));
  if (risky.length === 0 && !mayDropRows) return alteration;
  const others = risky.flatMap((clause) => findOtherTables(clause, table));
  // A partition is exchanged with a TABLE, or made from one.
  const takesRows = risky.some(({ words }) => words.has('TABLE') || words.has('IMPORT'));
  return { kind: 'remake', tables: [table, ...others], filled: takesRows ? [table, ...others] : others, alteration };
}

/** Reads the tables of a DROP, a RENAME or a REPAIR. */
function readTableList(tokens: Tokens): Statement {
  const tables = [tokens.takeTable()];
  const filled: TableName[] = [];
  for (let link = tokens.find(',', 'TO'); link !== undefined; link = tokens.find(',', 'TO')) {
    const table = tokens.takeTable();
    tables.push(table);
    if (link === 'TO') filled.push(table);
  }
  return { kind: 'remake', tables, filled };
}

function readMigration(verb: string, tokens: Tokens): Statement {
  const isReplacing = tokens.accept('OR');
  tokens.accept('ONLINE');
  // ALTER IGNORE drops the rows that a new unique key would refuse.
  const mayDropRows = tokens.accept('IGNORE');
  const kind = tokens.find(...OBJECT_KINDS);
  if (kind === undefined) return UNKNOWN_ROWS;
  if (kind === 'DATABASE' || kind === 'SCHEMA')
    return verb === 'DROP' || isReplacing ? { kind: 'dropSchema', schema: tokens.takeTable().name } : HARMLESS;
  if (kind !== 'TABLE' && kind !== 'TABLES') return HARMLESS;
  if (verb === 'ALTER') return readAlter(tokens, mayDropRows);
  if (verb !== 'CREATE') return readTableList(tokens);

  // An application may run CREATE TABLE IF NOT EXISTS at each start. If it did make the table, a DROP came before.
  const mayExist = tokens.word === 'IF';
  const table = tokens.takeTable();
  if (tokens.find('SELECT')) return UNKNOWN_ROWS;
  return mayExist ? HARMLESS : { kind: 'remake', tables: [table] };
}

/** Hosts keep a heartbeat in the server's own tables, as statements. Those tables can have no triggers. */
function readChange(tokens: Tokens): Statement {
  tokens.accept('INTO', 'FROM');
  const isOwnTable = tokens.takeTable().schema === 'mysql';
  return isOwnTable && !tokens.find('SELECT', 'JOIN', 'USING') ? HARMLESS : UNKNOWN_ROWS;
}

const XA_KINDS = { END: 'xaEnd', COMMIT: 'xaCommit', ROLLBACK: 'xaRollback' } as const;

/** `hasTemporaryTable` says that a name may stand for a table of the session's own. */
export function parseStatement(sql: string, schema: string, quoting: Quoting, hasTemporaryTable: boolean): Statement {
  const [, step, xid = ''] = /^XA (START|END|COMMIT|ROLLBACK) (X'\w*',X'\w*',-?\d+)/.exec(sql) ?? [];
  if (step === 'START') return { kind: 'xaStart' };
  if (step) return { kind: XA_KINDS[step as keyof typeof XA_KINDS], xid: xid.toLowerCase() };

  const tokens = Tokens.of(sql, schema, quoting);
  if (tokens.accept('SET') && !(tokens.accept('STATEMENT') && tokens.find('FOR'))) return HARMLESS;
  if (tokens.isAtEnd) return HARMLESS;
  const verb = tokens.take().toUpperCase();
  switch (verb) {
    case 'BEGIN':
      return { kind: 'begin' };
    case 'COMMIT':
      return { kind: 'commit' };
    case 'ROLLBACK':
      return { kind: tokens.accept('TO') ? 'partialRollback' : 'rollback' };
    case 'TRUNCATE': {
      tokens.accept('TABLE');
      const table = tokens.takeTable();
      return hasTemporaryTable ? { kind: 'remake', tables: [table] } : { kind: 'truncate', table };
    }
    case 'CREATE':
    case 'ALTER':
    case 'DROP':
    case 'RENAME':
    case 'REPAIR':
      return readMigration(verb, tokens);
    case 'INSERT':
    case 'DELETE':
      return readChange(tokens);
    default:
      return HARMLESS_VERBS.includes(verb) ? HARMLESS : UNKNOWN_ROWS;
  }
}

const VARIABLE = { flags: 0, sqlMode: 1, autoIncrement: 3, charsets: 4, catalog: 6 };
const SQL_MODE = { ansiQuotes: 1 << 2, noEscapes: 1 << 20 };
const TEMPORARY_TABLE_FLAG = 4;

/** The ids of the collations of utf8mb3 and utf8mb4. */
const isUtf8Collation = (id: number): boolean =>
  [33, 45, 46, 76, 83].includes(id) ||
  (id >= 192 && id <= 247) ||
  (id >= 255 && id <= 323) ||
  (id >= 2048 && id < 2560);

/** Reads the first of a session's variables, which come in this order. */
function readSession(variables: Buffer): Quoting & { readonly sendsUtf8: boolean } {
  const reader = new ByteReader(variables);
  const accept = (variable: number): boolean => variables[reader.at] === variable && reader.integer(1) === variable;
  if (accept(VARIABLE.flags)) reader.skip(4);
  const mode = accept(VARIABLE.sqlMode) ? reader.take(8).readUInt32LE() : 0;
  if (accept(VARIABLE.catalog)) reader.packedBytes();
  if (accept(VARIABLE.autoIncrement)) reader.skip(4);
  return {
    hasAnsiQuotes: (mode & SQL_MODE.ansiQuotes) !== 0,
    hasNoEscapes: (mode & SQL_MODE.noEscapes) !== 0,
    sendsUtf8: accept(VARIABLE.charsets) && isUtf8Collation(reader.integer(2)),
  };
}

/** Gives `undefined` for an event that is no statement. */
export function readStatement({ type, flags, body }: LogEvent): Statement | undefined {
  if (type === EVENT.loadData) return UNKNOWN_ROWS;
  if (type !== EVENT.query && type !== EVENT.compressedQuery) return undefined;
  const reader = new ByteReader(body, 8);
  const schemaLength = reader.integer(1);
  reader.skip(2);
  const session = readSession(reader.take(reader.integer(2)));
  const schema = reader.take(schemaLength + 1).toString('utf8', 0, schemaLength);
  const text = type === EVENT.query ? reader.rest() : inflateMariadb(reader.rest());
  const statement = parseStatement(text.toString(), schema, session, (flags & TEMPORARY_TABLE_FLAG) !== 0);
  const hasNames = ['dropSchema', 'truncate', 'remake', 'alter'].includes(statement.kind);
  if (!hasNames || session.sendsUtf8 || isAscii(text)) return statement;
  // In some character sets a byte of a letter looks like a quote, which may hide a clause.
  const readable: Statement =
    statement.kind === 'alter' ? { kind: 'remake', tables: [statement.table], alteration: statement } : statement;
  return { kind: 'unknownNames', readable };
}

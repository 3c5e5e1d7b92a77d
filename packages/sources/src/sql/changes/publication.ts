// The publication, which says whose changes the server sends. It lists a table's partitions, so that none is published
// before its replica identity has been checked. A table that keeps its deleted rows is listed itself: it needs each change
// of a new partition and none of a detached one, and its partitions inherit its primary key.
import { PipelineError, systemErrorCode } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';
import type { CapturedTable } from './captured-tables.js';
import type { CatalogTable, Leaf } from './catalog.js';
import { keepsRows } from './planned-table.js';
import { INSUFFICIENT_PRIVILEGE, type ServerFacts } from './server.js';
import type { Entry } from './table-record.js';

interface Relation {
  readonly oid: number;
  readonly sql: string;
}

/** A relation that the publication names. Its `entry` changes if it is taken out and put back. */
interface Listed extends Relation {
  readonly entry: number;
}

/** A leaf whose changes are sent. Its `entry` is its own or a parent's, unless all its schema's tables are sent. */
interface Member {
  readonly oid: number;
  readonly entry: number | null;
  readonly isFiltered: boolean;
}

export interface PublicationStatus {
  readonly oid: number;
  readonly sendsEverything: boolean;
  readonly sendsGenerated: boolean;
  /** Whether it has all tables, or all of some schema's. */
  readonly sendsUnlisted: boolean;
  readonly listed: readonly Listed[];
  readonly members: readonly Member[];
}

/** Only some versions have the columns that are read through JSON. */
const selectStatus = (name: string): string => `
  SELECT json_build_object(
    'oid', p.oid::int8,
    'sendsEverything', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
    'sendsGenerated', to_jsonb(p) ->> 'pubgencols' IS NOT DISTINCT FROM 's',
    'sendsUnlisted', puballtables OR EXISTS (
      SELECT FROM pg_catalog.pg_depend WHERE refclassid = p.tableoid AND refobjid = p.oid
        AND classid = to_regclass('pg_catalog.pg_publication_namespace')),
    'listed', ARRAY(
      SELECT json_build_object('oid', c.oid::int8, 'sql', format('%I.%I', nspname, relname), 'entry', r.oid::int8)
      FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_class c ON c.oid = prrelid
      JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE prpubid = p.oid),
    'members', ARRAY(
      SELECT json_build_object(
        'oid', c.oid::int8, 'entry', min(r.oid::int8),
        'isFiltered', bool_or(coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL))
      FROM pg_catalog.pg_publication_tables t
      JOIN pg_catalog.pg_namespace n ON nspname = schemaname
      JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = tablename
      LEFT JOIN pg_catalog.pg_publication_rel r ON prpubid = p.oid
        AND prrelid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)))
      WHERE t.pubname = p.pubname GROUP BY c.oid))
  FROM pg_catalog.pg_publication p WHERE pubname = ${dialect.literal(name)}`;

const listTables = (tables: readonly Relation[]): string => tables.map(({ sql }) => `ONLY ${sql}`).join(', ');

/** Tells whether the application's own UPDATE and DELETE would fail while this leaf is published. */
export function wouldBlockWrites({ columns }: CatalogTable, leaf: Leaf): boolean {
  if (leaf.hasFullIdentity) return columns.some(({ generated }) => generated === 'v');
  return leaf.identity.length === 0;
}

export const isPublishedWhole = (table: CapturedTable): boolean => table.catalog.isPartitioned && keepsRows(table);

/** Gives what a publication must list for a table. */
function listWanted(table: CapturedTable): readonly Relation[] {
  const { catalog } = table;
  return isPublishedWhole(table) ? [catalog] : catalog.leaves;
}

/** By id, gives the entry of each relation that is listed or sent. One that is sent through a parent must stay attached. */
export function listEntries(
  status: PublicationStatus | undefined,
  tables: readonly CatalogTable[],
): Map<number, Entry> {
  const entries = new Map<number, Entry>(status?.members.map(({ oid, entry }) => [oid, entry]));
  for (const { oid, attachment } of tables.flatMap(({ leaves }) => leaves)) {
    const entry = entries.get(oid);
    if (typeof entry === 'number') entries.set(oid, `${entry}${attachment}`);
  }
  for (const { oid, entry } of status?.listed ?? []) entries.set(oid, entry);
  return entries;
}

export class Publication {
  private readonly sql: string;

  constructor(
    private readonly control: PgConnection,
    readonly name: string,
    /** One that the user named is only checked, and never altered. */
    readonly isGiven: boolean,
    private readonly server: ServerFacts,
  ) {
    this.sql = dialect.quote(name);
  }

  async readStatus(): Promise<PublicationStatus | undefined> {
    const [row] = await this.control.rows<[string]>(selectStatus(this.name));
    return row && (JSON.parse(row[0]) as PublicationStatus);
  }

  /** Takes out the tables that have lost their replica identity since they were published. */
  async unblockWrites(status: PublicationStatus, tables: readonly CatalogTable[]): Promise<void> {
    const blocked = tables.flatMap((table) => {
      const leaves = table.leaves.filter((leaf) => wouldBlockWrites(table, leaf));
      const isBlockedWhole = table.isPartitioned && (leaves.length > 0 || table.key.length === 0);
      return isBlockedWhole ? [table, ...leaves] : leaves;
    });
    const published = status.listed.filter((listed) => blocked.some(({ oid }) => oid === listed.oid));
    if (this.isGiven || published.length === 0) return;
    await this.apply([`ALTER PUBLICATION ${this.sql} DROP TABLE ${listTables(published)};`]);
  }

  /** Sees to it that all the changes of these tables are sent. */
  async publish(status: PublicationStatus | undefined, tables: readonly CapturedTable[]): Promise<PublicationStatus> {
    if (status) this.checkSuits(status, tables);
    const missing = status ? this.listMissing(status, tables) : tables.flatMap(listWanted);
    const statements = status ? this.listAlterations(status, tables, missing) : [this.buildCreate(missing)];
    if (status && statements.length === 0) return status;
    const leavesOf = new Map<number, readonly Relation[]>(tables.map(({ catalog }) => [catalog.oid, catalog.leaves]));
    await this.apply(
      statements,
      missing.flatMap((relation) => leavesOf.get(relation.oid) ?? [relation]),
    );
    const altered = await this.readStatus();
    if (!altered) throw new Error(`The publication "${this.name}" was dropped just as it was set up. Run again`);
    return altered;
  }

  private buildCreate(wanted: readonly Relation[]): string {
    const tables = wanted.length > 0 ? ` FOR TABLE ${listTables(wanted)}` : '';
    const options = this.server.publishesGenerated ? ' WITH (publish_generated_columns = stored)' : '';
    return `CREATE PUBLICATION ${this.sql}${tables}${options};`;
  }

  private checkSuits(status: PublicationStatus, tables: readonly CapturedTable[]): void {
    const { sendsEverything, sendsUnlisted, members, listed } = status;
    const wanted = new Set(tables.flatMap(({ catalog }) => catalog.leaves.map(({ oid }) => oid)));
    if (!sendsEverything || members.some(({ oid, isFiltered }) => isFiltered && wanted.has(oid)))
      throw new PipelineError(
        'INVALID_OPTION',
        `The publication "${this.name}" leaves out some operations, rows or columns, or has ` +
          'publish_via_partition_root. Give a "publication" that has none of those, ' +
          'and if the tables have loaded before, load them anew with refresh: true.',
      );
    const listsLeaves = ({ catalog }: CapturedTable): boolean =>
      catalog.leaves.some((leaf) => listed.some(({ oid }) => oid === leaf.oid));
    const unsuited = tables.filter(isPublishedWhole).find((table) => sendsUnlisted || listsLeaves(table));
    if (this.isGiven && unsuited)
      throw new PipelineError(
        'INVALID_OPTION',
        `"${unsuited.catalog.name}" keeps its deleted rows, and the publication "${this.name}" would send the changes ` +
          'of a partition that has left it. Give a "publication" that lists this table itself, and neither its ' +
          'partitions nor whole schemas.',
      );
  }

  /** A publication that the user named may send a leaf in any way. */
  private listMissing({ members, listed }: PublicationStatus, tables: readonly CapturedTable[]): Relation[] {
    const present = new Set([...listed, ...(this.isGiven ? members : [])].map(({ oid }) => oid));
    return tables.flatMap(listWanted).filter(({ oid }) => !present.has(oid));
  }

  private listAlterations(
    { listed }: PublicationStatus,
    tables: readonly CapturedTable[],
    missing: readonly Relation[],
  ): string[] {
    const wanted = new Set(tables.flatMap(listWanted).map(({ oid }) => oid));
    const unwanted = this.isGiven ? [] : listed.filter(({ oid }) => !wanted.has(oid));
    const statements: string[] = [];
    if (missing.length > 0) statements.push(`ALTER PUBLICATION ${this.sql} ADD TABLE ${listTables(missing)};`);
    if (unwanted.length > 0) statements.push(`ALTER PUBLICATION ${this.sql} DROP TABLE ${listTables(unwanted)};`);
    return statements;
  }

  /** A message in the log says from where on the `added` leaves are sent, which `partition-moves.ts` needs to know. */
  private async apply(statements: readonly string[], added: readonly Relation[] = []): Promise<void> {
    const sql = statements.join(' ');
    const cure = `Have the owner of the tables run: ${sql}`;
    if (this.isGiven)
      throw new PipelineError('INVALID_OPTION', `The publication "${this.name}" does not have all the tables. ${cure}`);
    const message = `${dialect.literal(this.name)}, '${added.map(({ oid }) => oid).join(' ')}'`;
    try {
      await this.control.run(`BEGIN READ WRITE; ${sql} SELECT pg_logical_emit_message(true, ${message}); COMMIT`);
    } catch (error) {
      if (systemErrorCode(error) !== INSUFFICIENT_PRIVILEGE) throw error;
      throw new PipelineError('ACCESS_DENIED', `This user may not set up the publication. ${cure}`, { cause: error });
    }
  }
}

/** The tables' owner may have made it for the pipeline, and then only the owner can drop it. */
export async function dropPublication(control: PgConnection, name: string): Promise<void> {
  const sql = `DROP PUBLICATION IF EXISTS ${dialect.quote(name)};`;
  try {
    await control.run(`BEGIN READ WRITE; ${sql} COMMIT`);
  } catch (error) {
    if (systemErrorCode(error) !== INSUFFICIENT_PRIVILEGE) throw error;
    const message = `This user may not drop the publication. Have its owner run this, and drop again: ${sql}`;
    throw new PipelineError('ACCESS_DENIED', message, { cause: error });
  }
}

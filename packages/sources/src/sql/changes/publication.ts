// The publication, which says whose changes the server sends. It lists partitions and not their table: a new partition
// would otherwise be published before anyone had checked its replica identity, and its TRUNCATE would not be sent.
import { PipelineError, systemErrorCode } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';
import type { CatalogTable, Leaf } from './catalog.js';
import type { ServerFacts } from './server.js';

const INSUFFICIENT_PRIVILEGE = '42501';

interface Member {
  readonly oid: number;
  readonly sql: string;
  /** It changes if the table is taken out and put back, and has then missed changes. */
  readonly entry: number | null;
  readonly isFiltered: boolean;
}

export interface PublicationStatus {
  readonly oid: number;
  readonly sendsEverything: boolean;
  readonly sendsGenerated: boolean;
  readonly members: readonly Member[];
}

/** Only some versions have the columns that are read through JSON. */
const selectStatus = (name: string): string => `
  SELECT json_build_object(
    'oid', p.oid::int8,
    'sendsEverything', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
    'sendsGenerated', to_jsonb(p) ->> 'pubgencols' IS NOT DISTINCT FROM 's',
    'members', ARRAY(
      SELECT json_build_object(
        'oid', c.oid::int8, 'sql', format('%I.%I', nspname, relname), 'entry', min(r.oid::int8),
        'isFiltered', bool_or(coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL))
      FROM pg_catalog.pg_publication_tables t
      JOIN pg_catalog.pg_namespace n ON nspname = schemaname
      JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = tablename
      LEFT JOIN pg_catalog.pg_publication_rel r ON prpubid = p.oid AND prrelid IN (c.oid, pg_partition_root(c.oid))
      WHERE t.pubname = p.pubname GROUP BY c.oid, nspname, relname))
  FROM pg_catalog.pg_publication p WHERE pubname = ${dialect.literal(name)}`;

const listTables = (tables: readonly { sql: string }[]): string => tables.map(({ sql }) => `ONLY ${sql}`).join(', ');

/** Tells whether the application's own UPDATE and DELETE would fail while this leaf is published. */
export function wouldBlockWrites({ columns }: CatalogTable, leaf: Leaf): boolean {
  if (leaf.hasFullIdentity) return columns.some(({ generated }) => generated === 'v');
  return leaf.identity.length === 0;
}

export class Publication {
  private readonly sql: string;

  constructor(
    private readonly control: PgConnection,
    readonly name: string,
    /** One that the user named is only checked, and never altered. */
    private readonly isGiven: boolean,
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
    const blocked = tables.flatMap((table) => table.leaves.filter((leaf) => wouldBlockWrites(table, leaf)));
    const published = blocked.filter((leaf) => status.members.some(({ oid }) => oid === leaf.oid));
    if (this.isGiven || published.length === 0) return;
    await this.apply([`ALTER PUBLICATION ${this.sql} DROP TABLE ${listTables(published)};`]);
  }

  /** Sees to it that all the changes of these leaves are sent. */
  async publish(status: PublicationStatus | undefined, leaves: readonly Leaf[]): Promise<PublicationStatus> {
    const statements = status ? this.listAlterations(status, leaves) : [this.buildCreate(leaves)];
    if (status && statements.length === 0) return status;
    await this.apply(statements);
    const altered = await this.readStatus();
    if (!altered) throw new Error(`The publication "${this.name}" was dropped just as it was set up. Run again`);
    return altered;
  }

  private buildCreate(leaves: readonly Leaf[]): string {
    const tables = leaves.length > 0 ? ` FOR TABLE ${listTables(leaves)}` : '';
    const options = this.server.publishesGenerated ? ' WITH (publish_generated_columns = stored)' : '';
    return `CREATE PUBLICATION ${this.sql}${tables}${options};`;
  }

  private listAlterations({ sendsEverything, members }: PublicationStatus, leaves: readonly Leaf[]): string[] {
    const wanted = new Set(leaves.map(({ oid }) => oid));
    const published = new Set(members.map(({ oid }) => oid));
    if (!sendsEverything || members.some(({ oid, isFiltered }) => isFiltered && wanted.has(oid)))
      throw new PipelineError(
        'INVALID_OPTION',
        `The publication "${this.name}" leaves out some operations, rows or columns, or has ` +
          'publish_via_partition_root. Give a "publication" that has none of those, ' +
          'and if the tables have loaded before, load them anew with refresh: true.',
      );
    const missing = leaves.filter(({ oid }) => !published.has(oid));
    const unwanted = this.isGiven ? [] : members.filter(({ oid }) => !wanted.has(oid));
    const statements: string[] = [];
    if (missing.length > 0) statements.push(`ALTER PUBLICATION ${this.sql} ADD TABLE ${listTables(missing)};`);
    if (unwanted.length > 0) statements.push(`ALTER PUBLICATION ${this.sql} DROP TABLE ${listTables(unwanted)};`);
    return statements;
  }

  private async apply(statements: readonly string[]): Promise<void> {
    const sql = statements.join(' ');
    const cure = `Have the owner of the tables run: ${sql}`;
    if (this.isGiven)
      throw new PipelineError('INVALID_OPTION', `The publication "${this.name}" does not have all the tables. ${cure}`);
    try {
      await this.control.run(`BEGIN READ WRITE; ${sql} COMMIT`);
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

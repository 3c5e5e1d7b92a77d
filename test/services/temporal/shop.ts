// What the workers serve, and what the tests also run locally.
import {
  filesystem,
  postgres,
  readCsv,
  readJsonl,
  readParquet,
  resource,
  secret,
  source,
  sqlTable,
  transformer,
  type Destination,
  type ResourceContext,
} from 'millrace';
import { randomBytes } from 'node:crypto';

export interface Setup {
  /** Where the code reports how far it has come, and waits for leave to go on. */
  gate: string;
  /** A folder of the bucket, and a start for the names of datasets. */
  name: string;
  /** A folder on disk. */
  folder: string;
}

export const SERVERS = JSON.parse(process.env['TEST_SERVERS']!);

const { bucket, credentials } = SERVERS.minio;
const { url } = SERVERS.postgres;

const MERGE = { writeDisposition: 'merge', primaryKey: 'id' } as const;

async function pass({ gate }: Setup, point: string): Promise<true> {
  await (await fetch(`${gate}/?${new URLSearchParams({ point, pid: String(process.pid) }).toString()}`)).text();
  return true;
}

/** PostgreSQL, with a stop inside each commit's transaction and one after it. */
export function gatedPostgres(setup: Setup): Destination {
  const destination = postgres(url);
  return {
    id: destination.id,
    abilities: destination.abilities,
    isTransient: (error) => destination.isTransient(error),
    async connect(options) {
      const client = await destination.connect(options);
      const commit = client.commit.bind(client);
      client.commit = async (load, signal) => {
        await commit(
          { ...load, verify: () => pass(setup, `committing ${load.resource}`).then(() => load.verify()) },
          signal,
        );
        await pass(setup, `committed ${load.resource}`);
      };
      return client;
    },
  };
}

@source({ name: 'shop' })
export class Shop {
  constructor(private readonly setup: Setup) {}

  private files(folder: string, filesPerPage = 1, incremental = false) {
    return filesystem({
      bucketUrl: `s3://${bucket}/${this.setup.name}/${folder}`,
      credentials,
      filesPerPage,
      incremental,
    });
  }

  private rows(folder: string) {
    return this.files(folder).pipe(readJsonl<any>());
  }

  /** Ten shards. The third stops between two files. */
  private orders(name: string, folder = 'orders') {
    return this.files(folder, 20)
      .filter((file) => file.name !== '050.jsonl' || pass(this.setup, `reading ${name}`))
      .pipe(readJsonl())
      .parallelize();
  }

  @resource(MERGE) plain() {
    return this.orders('plain');
  }
  @resource(MERGE) mixed() {
    return this.orders('mixed', 'mixed');
  }
  @resource(MERGE) killed() {
    return this.orders('killed');
  }
  @resource(MERGE) paused() {
    return this.orders('paused');
  }
  @resource(MERGE) interrupted() {
    return this.orders('interrupted');
  }
  // A merge would hide a row that loaded twice.
  @resource() appended() {
    return this.orders('appended');
  }
  @resource() cancelled() {
    return this.orders('cancelled');
  }

  @resource() spellings() {
    return this.rows('spellings');
  }
  @resource({ writeDisposition: 'replace', columns: { never: { type: 'date' }, late: { type: 'text' } } }) replaced() {
    return this.rows('drift');
  }
  @resource({ writeDisposition: 'scd2', primaryKey: 'id' }) history() {
    return this.rows('drift');
  }
  @resource({ ...MERGE, onBadRow: 'quarantine', columns: { gone: { hardDelete: true } } }) sifted() {
    return this.rows('dirty');
  }
  @resource({ schemaContract: { columns: 'discard-value', dataType: 'discard-row' } }) contracted() {
    return this.rows('drift');
  }
  @resource({ table: (row: any) => `kind_${row.id % 2}` }) routed() {
    return this.rows('drift');
  }
  @resource({ table: 'shared' }) first() {
    return this.rows('drift');
  }
  @resource({ table: 'shared' }) second() {
    return this.rows('spellings');
  }
  @resource() limited() {
    return this.rows('drift').limit(3);
  }
  @resource() parents() {
    return this.rows('drift');
  }
  @transformer({ from: 'parents' }) *children(parent: any) {
    yield { of: parent.id, value: parent.value };
  }
  @resource() csv() {
    return this.files('csv').pipe(readCsv());
  }
  @resource() discordant() {
    return this.files('discordant').pipe(readCsv());
  }
  @resource() fractions() {
    return this.files('fractions').pipe(readCsv());
  }
  @resource() commas() {
    return this.files('commas').pipe(readCsv());
  }
  @resource() local() {
    return filesystem({ bucketUrl: this.setup.folder, fileGlob: '*.csv', filesPerPage: 1 }).pipe(readCsv());
  }
  @resource() nanos() {
    return filesystem({ bucketUrl: this.setup.folder, fileGlob: '*.parquet', filesPerPage: 1 }).pipe(readParquet());
  }
  @resource({ incremental: { commitEvery: 2 } }) piecewise() {
    return this.files('drift', 1, true).pipe(readJsonl());
  }

  @resource()
  numbered() {
    return this.rows('drift').pipe(async function* (pages) {
      let number = 0;
      for await (const page of pages) yield page.map((row) => ({ id: row.id, number: ++number }));
    });
  }

  @resource()
  counted({ state }: ResourceContext<unknown, { count: number }>) {
    return this.rows('drift').map((row) => ({ id: row.id, count: (state.count = (state.count ?? 0) + 1) }));
  }

  @resource({ ...MERGE, onBadRow: 'quarantine', maxBadRows: 1 }) tooBad() {
    return this.rows('dirty');
  }
  @resource(MERGE) strict() {
    return this.rows('dirty');
  }

  @resource()
  leaky() {
    const token = secret('SHOP_TOKEN');
    return this.rows('drift').map((row) => {
      throw new Error(`The token ${token} may not read row-value-${row.id}`);
    });
  }

  @resource({ incremental: { cursor: 'at' } }) events() {
    return this.rows('events');
  }
  @resource() arrivals() {
    return this.files('arrivals', 1, true).pipe(readJsonl());
  }
  @resource() raced() {
    return this.files('drift', 1, true)
      .filter(() => pass(this.setup, 'reading raced'))
      .pipe(readJsonl());
  }
  @resource({ ...MERGE, incremental: { cursor: 'version' } }) accounts() {
    return sqlTable({ url, table: `${this.setup.name}_accounts` });
  }

  @transformer({ from: 'accounts', batch: true, writeDisposition: 'append' })
  async audits([first]: any[]) {
    await pass(this.setup, `reading account ${first.id}`);
    return [];
  }

  @resource()
  *bulky() {
    for (let id = 0; id < 300; id++) yield { id, noise: randomBytes(100_000) };
  }

  @resource() idle() {
    return [];
  }
  @resource() listing() {
    return filesystem({ bucketUrl: `${this.setup.folder}/many`, fileGlob: '*/*', filesPerPage: 1500 }).map(
      ({ name }) => ({ name }),
    );
  }

  @resource()
  async *ticks() {
    await pass(this.setup, 'reading ticks');
    yield { at: new Date() };
  }
}

// Millrace's own files for a dataset. They lie in the location of an empty table, because that is found through the
// catalog alone, and because a catalog vends keys to its tables' locations only.
import type { Store } from '@millrace/storage';
import type { Journal, StagedFiles } from '@millrace/connector';
import { storeJournal, storeStaging } from '@millrace/connector/stepwise/index';
import { getLocation, type IcebergSchema } from './format/metadata.js';
import { JOURNAL_TABLE, type Namespace, type IcebergTable } from './namespace.js';

const SCHEMA: IcebergSchema = {
  type: 'struct',
  'schema-id': 0,
  fields: [{ id: 1, name: 'unused', required: false, type: 'string' }],
};
const PROPERTIES = {
  comment:
    "Millrace keeps this dataset's cursors, schemas and load records in this table's location. Do not drop it or remove its orphan files.",
  // Iceberg's own clean-up refuses such a table, and also passes over folders that start with `_`.
  'gc.enabled': 'false',
};

export class DatasetFolder {
  private table: IcebergTable | undefined;
  private finding: Promise<IcebergTable | undefined> | undefined;
  private making: Promise<IcebergTable> | undefined;

  constructor(private readonly namespace: Namespace) {}

  /** Gives `absent` if the dataset has never been written, and creates nothing. `folder` ends in `/`. */
  async reading<Result>(absent: Result, work: (store: Store, folder: string) => Promise<Result>): Promise<Result> {
    this.table ??= await (this.finding ??= this.namespace
      .load(JOURNAL_TABLE, JOURNAL_TABLE)
      .finally(() => (this.finding = undefined)));
    return this.table ? this.writing(work) : absent;
  }

  async writing<Result>(work: (store: Store, folder: string) => Promise<Result>): Promise<Result> {
    const { files, metadata } = await this.ensure();
    return work(...(await files.locate(`${getLocation(metadata)}/data/_millrace/`)));
  }

  /** It makes the namespace too. */
  async ensure(): Promise<IcebergTable> {
    return (this.table ??= await (this.making ??= this.namespace
      .createTable(JOURNAL_TABLE, SCHEMA, PROPERTIES)
      .finally(() => (this.making = undefined))));
  }

  journal(): Journal {
    const on =
      <Result>(work: (journal: Journal) => Promise<Result>) =>
      (store: Store, folder: string) =>
        work(storeJournal(store, `${folder}journal/`));
    return {
      read: (after) =>
        this.reading(
          [],
          on((journal) => journal.read(after)),
        ),
      append: (entry) => this.writing(on((journal) => journal.append(entry))),
      prune: (before) =>
        this.reading(
          undefined,
          on((journal) => journal.prune(before)),
        ),
      attachments: {
        names: () =>
          this.reading(
            [],
            on(({ attachments }) => attachments.names()),
          ),
        get: (name) =>
          this.reading(
            undefined,
            on(({ attachments }) => attachments.get(name)),
          ),
        put: (name, text) => this.writing(on(({ attachments }) => attachments.put(name, text))),
        delete: (names) =>
          this.reading(
            undefined,
            on(({ attachments }) => attachments.delete(names)),
          ),
      },
    };
  }

  staging(pipeline: string): StagedFiles {
    const on =
      <Result>(work: (staged: StagedFiles) => Promise<Result>) =>
      (store: Store, folder: string) =>
        work(storeStaging(store, `${folder}staging/`, pipeline));
    return {
      put: (...given) => this.writing(on((staged) => staged.put(...given))),
      get: (...given) => this.writing(on((staged) => staged.get(...given))),
      loads: () =>
        this.reading(
          [],
          on((staged) => staged.loads()),
        ),
      remove: (loadId) =>
        this.reading(
          undefined,
          on((staged) => staged.remove(loadId)),
        ),
    };
  }
}

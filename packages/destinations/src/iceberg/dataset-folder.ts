// The folder for Millrace's own files of a dataset: the journal, staged loads and the notes of attempts. It lies in the
// location of an empty table, because the catalog alone can say where that is, and because a catalog vends keys to
// its tables' locations only.
import type { Journal, StagedFiles } from '@millrace/connector';
import { storeJournal, storeStaging } from '@millrace/connector/stepwise/index';
import type { Store } from '@millrace/storage';
import { getLocation, type IcebergSchema } from './format/metadata.js';
import { JOURNAL_TABLE, type IcebergTable, type Namespace } from './namespace.js';

const SCHEMA: IcebergSchema = {
  type: 'struct',
  'schema-id': 0,
  fields: [{ id: 1, name: 'unused', required: false, type: 'string' }],
};
const PROPERTIES = {
  comment:
    "Millrace keeps this dataset's cursors, schemas and load records in this table's location. " +
    'Do not drop it or remove its orphan files.',
  // Iceberg's own clean-up refuses such a table, and also passes over folders that start with `_`.
  'gc.enabled': 'false',
};

/** Use it at once and do not keep it, since the store's keys may expire. */
interface OpenFolder {
  readonly store: Store;
  /** The folder's path in the store. It ends in `/`. */
  readonly prefix: string;
}

export class DatasetFolder {
  private table: IcebergTable | undefined;
  // Calls that overlap share one request.
  private loading: Promise<IcebergTable | undefined> | undefined;
  private creating: Promise<IcebergTable> | undefined;

  constructor(private readonly namespace: Namespace) {}

  /** Opens the folder for reading. It creates nothing, and returns `undefined` if the dataset was never written. */
  async find(): Promise<OpenFolder | undefined> {
    if (!this.table) {
      this.loading ??= this.namespace.load(JOURNAL_TABLE, JOURNAL_TABLE).finally(() => {
        this.loading = undefined;
      });
      const loaded = await this.loading;
      this.table ??= loaded;
    }
    return this.table && this.open();
  }

  /** Opens the folder for writing. */
  async open(): Promise<OpenFolder> {
    const { files, metadata } = await this.ensureTable();
    const [store, prefix] = await files.locate(`${getLocation(metadata)}/data/_millrace/`);
    return { store, prefix };
  }

  /** Creates the empty table, and the namespace, if they do not exist. */
  async ensureTable(): Promise<IcebergTable> {
    if (this.table) return this.table;
    this.creating ??= this.namespace.createTable(JOURNAL_TABLE, SCHEMA, PROPERTIES).finally(() => {
      this.creating = undefined;
    });
    this.table = await this.creating;
    return this.table;
  }

  journal(): Journal {
    const toJournal = ({ store, prefix }: OpenFolder): Journal => storeJournal(store, `${prefix}journal/`);
    const open = (): Promise<Journal> => this.open().then(toJournal);
    const find = (): Promise<Journal | undefined> => this.find().then((folder) => folder && toJournal(folder));
    return {
      read: async (after) => (await find())?.read(after) ?? [],
      append: async (entry) => (await open()).append(entry),
      prune: async (before) => (await find())?.prune(before),
      attachments: {
        names: async () => (await find())?.attachments.names() ?? [],
        get: async (name) => (await find())?.attachments.get(name),
        put: async (name, text) => (await open()).attachments.put(name, text),
        delete: async (names) => (await find())?.attachments.delete(names),
      },
    };
  }

  staging(pipeline: string): StagedFiles {
    const toStaging = ({ store, prefix }: OpenFolder): StagedFiles =>
      storeStaging(store, `${prefix}staging/`, pipeline);
    const open = (): Promise<StagedFiles> => this.open().then(toStaging);
    const find = (): Promise<StagedFiles | undefined> => this.find().then((folder) => folder && toStaging(folder));
    return {
      put: async (...args) => (await open()).put(...args),
      get: async (...args) => (await open()).get(...args),
      loads: async () => (await find())?.loads() ?? [],
      remove: async (loadId) => (await find())?.remove(loadId),
    };
  }
}

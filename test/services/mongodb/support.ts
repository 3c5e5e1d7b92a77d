import { mongodb, type MongodbOptions, type PipelineOptions } from 'millrace';
import { BSON, MongoClient } from 'mongodb';
import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { server } from '../support/servers.mjs';

/** A database of the test's own, a pipeline, and the means to load one into the other. */
export function database(shared: Partial<MongodbOptions> = {}, settings: Partial<PipelineOptions> = {}) {
  const url: string = shared.url ?? server('mongodb').url;
  const name = `test_${randomBytes(6).toString('hex')}`;
  const client = new MongoClient(url);
  onTestFinished(() => client.close());
  const db = client.db(name);
  const { pipe, workDir } = memoryProject(settings);
  const source = (more: Partial<MongodbOptions> = {}) => mongodb({ url, database: name, ...shared, ...more });
  return {
    url,
    name,
    client,
    db,
    pipe,
    workDir,
    source,
    things: db.collection<any>('things'),
    load: (more?: Partial<MongodbOptions>) => pipe.run(source(more)),
    /** Gives the first column of a query. */
    list: async (sql: string) => (await pipe.query(sql)).map((row) => Object.values(row)[0]),
    /** Makes a user with these roles, and gives its URL. */
    createUser: async (roles: object[], password = 'reader-password') => {
      await client.db('admin').command({ createUser: name, pwd: password, roles });
      return url.replace(/\/\/.*@/, `//${name}:${encodeURIComponent(password)}@`);
    },
  };
}

export const POST_IMAGES = { changeStreamPreAndPostImages: { enabled: true } };

/** Writes a date that the driver cannot, by having the server make it. */
export const farDate = (milliseconds: bigint) => ({ $toDate: BSON.Long.fromBigInt(milliseconds) });

import { secret } from 'millrace';

export const SERVER_NEEDED =
  'This pipeline needs MongoDB 6.0 or later as a replica set, and a user with the role "read" on the database. ' +
  'For a trial, start `mongod --replSet rs0 --dbpath FOLDER`, run `rs.initiate()` in mongosh, and insert a document. ' +
  'Then put its URL in .env, as in MONGODB_URL=mongodb://127.0.0.1/shop';

export function findUrl(): string | undefined {
  try {
    return secret('MONGODB_URL');
  } catch {
    return undefined;
  }
}

// A repository's issues and their comments: link paging, a cursor and a child endpoint.
//
//   npx tsx pipeline.ts              reads a local stand-in
//   npx tsx pipeline.ts OWNER/REPO   reads GITHUB_API_URL (default https://api.github.com),
//                                    with GITHUB_TOKEN if it is set
import { duckdb, pipeline } from 'millrace';
import { GitHub } from './source.js';
import { startStandIn } from './stand-in.js';

const [named] = process.argv.slice(2);
const [owner = '', repo = ''] = (named ?? 'sample/sample').split('/');
const standIn = named ? undefined : await startStandIn();
const api = standIn
  ? { baseUrl: standIn.url }
  : { baseUrl: process.env.GITHUB_API_URL ?? 'https://api.github.com', token: process.env.GITHUB_TOKEN };

const github = pipeline({ name: 'github', destination: duckdb(standIn ? 'github-sample.duckdb' : 'github.duckdb') });
await github.run(new GitHub({ ...api, owner, repo })).finally(() => standIn?.stop());

console.table(await github.query('SELECT number, title, comments FROM issues ORDER BY comments DESC LIMIT 10'));

create table stories (
    id bigint primary key auto_increment,
    link_hash char(64) not null unique,
    link text not null,
    title text,
    summary text not null,
    relevant boolean not null,
    seen_at timestamp not null default current_timestamp
);

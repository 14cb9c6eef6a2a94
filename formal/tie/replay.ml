(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* What the replays of exchanges and of cover share. *)
open Slots
open Log

exception Differs of string

let expect holds what = if not holds then raise (Differs what)

(* How often each thing happened, to show what the scenarios cover. *)
let tally : (string, int ref) Hashtbl.t = Hashtbl.create 32

let count name =
  match Hashtbl.find_opt tally name with Some n -> incr n | None -> Hashtbl.add tally name (ref 1)

let count_if holds name = if holds then count name

(* What the tenants' rings hold, by end and flow. *)
type rings = { ring : side -> int -> ring; released : side -> int -> int; update : epoch -> unit }

(* Flows are numbered from 1, in the order of their connections. *)
let rings_of scenario =
  let size = scenario.connections + 2 in
  let rings = Array.make (2 * size) { written = 0; exchange = 0; indicated = 0 } in
  let released = Array.make (2 * size) (Marks.mark 0 false) in
  let place side f = if side = Client then f else size + f in
  let update e =
    let set array (connection, value) = array.(place e.side (connection + 1)) <- value in
    List.iter (set rings) (List.rev e.rings);
    List.iter (set released) (List.rev e.released)
  in
  { ring = (fun s f -> rings.(place s f)); released = (fun s f -> released.(place s f)); update }

(* The model also runs the epochs that the engine slept through, and must do nothing in them. *)
let each_epoch scenario visit =
  let run e =
    count_if e.renewed "changes of session";
    try visit e
    with Differs what ->
      let side = if e.side = Client then "client" else "server" in
      raise (Differs (Printf.sprintf "%s at %d ns: %s" side e.time what))
  in
  let rec go side time = function
    | [] -> ()
    | e :: later as all ->
        let ran = e.side = side && e.time = time in
        expect (e.time >= time) "the record is out of order";
        if ran then run e else if not (scenario.stalled side time) then run (idle side time);
        go (peer side) (if side = Server then time + scenario.epoch else time)
          (if ran then later else all)
  in
  go Client scenario.epoch scenario.epochs

(* The packet that the model sent between two states of its wire. *)
let sent_between (before : _ wire) (after : _ wire) =
  match after.shape with
  | (_, packet) :: older when older == before.shape -> packet
  | _ -> raise (Differs "the engine sent a slot that the model did not")

let expect_no_slot (before : _ wire) (after : _ wire) =
  expect (after.shape == before.shape) "the model sent a slot that the engine did not"

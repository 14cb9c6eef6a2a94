(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * Both ends of a tunnel under visits (visit.c), and their fillers. The ends take turns, so one
 * state does for both.
 *)
From Pacer.model Require Export Slots Marks.

(* `pause` counts from the arrival of the last slot of the part before. *)
Record part := { pause : N; cells : N; gap : N }.
Record round := { down : part; up : part }.

Record schedule := {
  grid : N;
  idle : N; (* from the end of a visit to a round of one cell *)
  payload : N;
  small_talk : N;
  decide : N;
  opener : part; (* the client's first *)
  added : round; (* the least of a round that is added *)
  max_part : N;
  classes : N -> list round
}.

(* Whose turn it is, and what is known of those to come. Nothing here depends on the network. *)
Record course := {
  turn : N;
  sender : side;
  this : part;
  before : N; (* the cells of the part before *)
  next : option part; (* the client's, as the server tells it *)
  rounds : list round
}.

Section Course.
  Variable c : schedule.

  Definition with_cells p n := Build_part (pause p) n (gap p).
  Definition pass k p next rounds :=
    Build_course (turn k + 1) (peer (sender k)) p (cells (this k)) next rounds.

  Definition opening k := pass k (opener c) None (classes c 0).
  Definition idling k := pass k (with_cells (opener c) 1) None [].
  Definition told k p := pass k p None (rounds k).
  Definition listed k r later := pass k (down r) (Some (up r)) later.
  Definition ending k := pass k (with_cells (down (added c)) 1) None [].

  Definition grown p (wanted : bool) n :=
    with_cells p (if wanted then N.min (N.max (2 * n) (cells p)) (max_part c) else cells (opener c)).

  Definition adding k more_down more_up :=
    pass k (grown (down (added c)) more_down (before k))
      (Some (grown (up (added c)) more_up (cells (this k)))) [].

  (* A class that is named takes over from its first round. *)
  Definition rounds_after k id :=
    match (if id =? 0 then [] else classes c id) with [] => rounds k | named => named end.
End Course.

Inductive phase :=
| Resting (look idle_at : N)
| Sending (src : source) (flying : list N) (* the slots that have left, and not yet arrived *)
| Deciding (when : N).

Record header := { h_slot : N; h_course : course; h_more : bool }.

Record tunnel := {
  net : wire header;
  origin : N; (* of the client's grid *)
  slots : N; (* of both ends *)
  more : bool; (* what the last slot said *)
  at_turn : course;
  stage : phase
}.

Inductive handoff := Fill (now : N) (s : side) (slot : N) | Take (now : N) (s : side) (slot : N).
Inductive question := Wanted (now : N) (s : side) | Named (now turn : N).

(* As under cover. The adversary may send any old slot again. *)
Inductive event :=
| Wait (d : N)
| Window (s : side) (cells : N)
| Send (s : side) (size : N)
| Resend (s : side) (h : header)
| Arrive (slot : N)
| Look (s : side)
| Slot (s : side) (floor : N).

Definition with_net t w := Build_tunnel w (origin t) (slots t) (more t) (at_turn t) (stage t).
Definition with_stage t k p := Build_tunnel (net t) (origin t) (slots t) (more t) k p.

Definition begin t from k :=
  with_stage t k (Sending (Build_source (from + pause (this k)) (cells (this k)) (gap (this k))) []).

Definition start up :=
  Build_tunnel silence up 0 false (Build_course 0 Server (Build_part 0 0 0) 0 None [])
    (Resting up 0).

(* The instant at which a client has found that it wants a visit. *)
Definition at_click c up := begin (start up) up (opening c (at_turn (start up))).

Section Shaper.
  Variable c : schedule.
  Variable t : tunnel.
  Notation program := (program handoff question tunnel).
  Let time := now (net t).
  Let k := at_turn t.

  Definition rest idle_at := with_stage t k (Resting (grid_after (grid c) (origin t) time) idle_at).

  Definition on_grid idle_at : program :=
    Check (Wanted time Client) (fun wanted =>
    Done (if wanted then begin t time (opening c k)
          else if idle_at <=? time then begin t time (idling c k)
          else rest idle_at)).

  Definition on_decide when : program :=
    let answer next := Done (begin t (when - decide c) next) in
    Ask (Named time (turn k)) (fun id =>
    match rounds_after c k id with
    | r :: later => answer (listed k r later)
    | [] => Check (Wanted time Server) (fun wanted =>
            answer (if wanted || more t then adding c k wanted (more t) else ending c k))
    end).

  Definition asks src :=
    match sender k, rounds k with Client, [] => left src =? 0 | _, _ => false end.

  Definition on_slot s floor src flying : program :=
    let after := advance floor src in
    let send more :=
      Done (Build_tunnel (emit_slot s (Fresh (Build_header (slots t) k more)) (net t)) (origin t)
              (slots t + 1) more k (Sending after (slots t :: flying))) in
    if eqb (serves s) (serves (sender k)) && is_due src time && (0 <? room (net t) s)
    then Tell (Fill time s (slots t))
           (if asks after then Check (Wanted time Client) send else send false)
    else Done t.

  Definition whole :=
    match sender k, next k with
    | Client, _ => with_stage t k (Deciding (time + decide c))
    | Server, Some p => begin t time (told k p)
    | Server, None => rest (time + idle c)
    end.

  Definition on_arrival slot src flying : program :=
    if existsb (N.eqb slot) flying
    then Tell (Take time (peer (sender k)) slot)
           (Done match remove N.eq_dec slot flying, left src with
                 | [], 0 => whole
                 | others, _ => with_stage t k (Sending src others)
                 end)
    else Done t.

  Definition shaper (e : event) : program :=
    match e, stage t with
    | Wait d, _ => Done (with_net t (wait d (net t)))
    | Window s n, _ => Done (with_net t (set_room s n (net t)))
    | Send s size, _ => Done (with_net t (emit s (Other size) (net t)))
    | Resend s h, _ =>
        Done (if 0 <? room (net t) s then with_net t (emit_slot s (Again h) (net t)) else t)
    | Arrive slot, Sending src flying => on_arrival slot src flying
    | Slot s floor, Sending src flying => on_slot s floor src flying
    | Look Client, Resting look idle_at => if look <=? time then on_grid idle_at else Done t
    | Look Server, Deciding when => if when <=? time then on_decide when else Done t
    | _, _ => Done t
    end.
End Shaper.

(*
 * Bytes are delivered as they come. So an end that awaits no slot has been given all that its peer
 * has filled, by the time at which it last heard.
 *)
Record streams := {
  filled : side -> N -> N; (* end, flow: a mark *)
  awaited : side -> list N;
  heard : side -> N
}.

(* What applications have written may depend in any way on what they have been given, and when. *)
Record tenants := {
  connections : N;
  written : side -> N -> N -> streams -> N; (* end, flow, time: a mark *)
  favoured : N -> N; (* slot: the flow that the filler tries first *)
  named : N -> N (* the client's turn: the class that the server names in answer, or 0 *)
}.

Definition for_side {A} (m : side -> A) s a := fun s' => if eqb (serves s) (serves s') then a else m s'.
Definition pending T z now s f := filled z s f <? written T s f now z.

Definition small c s m := if serves s || has_fin m then payload c else small_talk c.

Definition wants c T z now s f :=
  let m := written T s f now z in bytes_in (filled z s f) + small c s m <? bytes_in m.

Definition fillers (c : schedule) (T : tenants) : filler handoff question streams := {|
  empty := Build_streams (fun s _ => if serves s then connected 0 else 0) (fun _ => []) (fun _ => 0);
  tell h z :=
    match h with
    | Fill now s slot =>
        let further :=
          match find (pending T z now s) (favoured T slot :: count_to (connections T)) with
          | None => filled z s
          | Some f => put (filled z s) f (fill (payload c) (filled z s f) (written T s f now z))
          end in
        Build_streams (for_side (filled z) s further)
          (for_side (awaited z) (peer s) (slot :: awaited z (peer s))) (heard z)
    | Take now s slot =>
        Build_streams (filled z) (for_side (awaited z) s (remove N.eq_dec slot (awaited z s)))
          (for_side (heard z) s now)
    end;
  answer q z :=
    match q with
    | Wanted now s => N.b2n (existsb (wants c T z now s) (count_to (connections T)))
    | Named _ turn => named T turn
    end
|}.

(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Loads that fit exist, their bytes arrive, and a load that does not fit shows. *)
From Coq Require Import Lia.
From Pacer.model Require Import Fitting.

Definition one_cell pause := Build_part pause 1 1.

Definition site := {|
  grid := 2; idle := 30; payload := 100; small_talk := 10; decide := 3;
  opener := one_cell 0;
  added := Build_round (Build_part 4 2 1) (Build_part 2 2 1);
  max_part := 16;
  classes id := [Build_round (Build_part 4 (if id =? 7 then 8 else 1) 1) (one_cell 5)]
|}.

Definition class_7 j := if j =? 1 then 7 else 0.
Definition nothing s := if serves s then connected 0 else 0.
Definition needs page s := if serves s then mark page false else mark 60 false.

(* The server writes the page some time after it has the request. *)
Definition serving page delay := {|
  connections := 1;
  written s f now z :=
    let asked := match awaited z Server with
                 | [] => (mark 60 false <=? filled z Client 1) && (heard z Server + delay <=? now)
                 | _ => false
                 end in
    if (f =? 1) && (negb (serves s) || asked) then needs page s else 0;
  favoured _ := 1;
  named := class_7
|}.

Definition page_load page : load := fun j s f =>
  if (f =? 1) && ((if serves s then 3 else 2) <=? j) then needs page s else nothing s.

Definition request := opening site (at_turn (start 0)).
Definition reply := as_planned site class_7 request.

Lemma turns k : planned site class_7 k -> k = request \/ k = reply \/ 3 <= turn k.
Proof.
  induction 1 as [|k _ [->|[->|Later]]]; auto; right; right; [easy|]. unfold as_planned.
  destruct (sender k); [destruct (rounds_after _ _ _)|destruct (next k)]; cbn; lia.
Qed.

Lemma bytes_grow a b : a <= b -> bytes_in a <= bytes_in b.
Proof. intro. apply N.sub_le_mono_r, N.div_le_mono; unfold connected; lia. Qed.

Lemma never_beyond page delay s f now z :
  written (serving page delay) s f now z <= if f =? 1 then needs page s else 0.
Proof. cbn. destruct (f =? 1); [destruct (_ && _)|]; cbn; lia. Qed.

Lemma settled page j s f : 3 <= j ->
  page_load page j s f = if f =? 1 then needs page s else nothing s.
Proof.
  intro. unfold page_load. rewrite (proj2 (N.leb_le _ j)), andb_true_r; [easy|].
  destruct s; cbn; lia.
Qed.

Lemma shared page delay j z now s f g :
  filled z s g < page_load page j s g -> (forall h, nothing s <= filled z s h) ->
  pending (serving page delay) z now s f = true -> filled z s f < page_load page j s f.
Proof.
  unfold pending, page_load. intros Behind Begun Pending%N.ltb_lt. specialize (Begun g).
  pose proof (never_beyond page delay s f now z).
  destruct (_ <=? j), (g =? 1), (f =? 1); cbn [andb] in *; lia.
Qed.

Theorem every_page_fits page delay :
  page <= 800 -> delay <= 4 -> fits site class_7 (serving page delay).
Proof.
  intros Size Delay. split; [easy|]. exists (page_load page). split.
  { intros [] f; unfold page_load; cbn; now rewrite andb_false_r. }
  intros k Planned. apply turns in Planned. split.
  - destruct Planned as [->|[->|Later]].
    + exists [1]. split; [easy|]. intro f. unfold page_load.
      destruct (N.eqb_spec f 1) as [->|]; [|easy]. split; [now left|easy].
    + exists (repeat 1 8). split; [easy|]. intro f. unfold page_load.
      destruct (N.eqb_spec f 1) as [->|]; [|easy]. split; [now left|].
      change (2 + 2 * page + 0 <= 1602). lia.
    + exists []. split; [cbn; lia|]. intro f. rewrite !settled; lia.
  - intro f. destruct Planned as [->|[->|Later]]; [reflexivity..|rewrite !settled; lia].
  - intros z now f s Sent Awaited Paused Behind. subst s. pose proof (Sent (sender k) f) as Had.
    destruct Planned as [->|[->|Later]]; [| |rewrite settled in Had, Behind; lia].
    all: unfold pending, page_load in Had, Behind |- *.
    all: destruct (N.eqb_spec f 1) as [One|]; [subst f|cbn [andb] in Had, Behind; lia].
    + split; [now apply N.ltb_lt|]. split; [easy|now left].
    + replace (written _ _ _ _ _) with (mark page false).
      { split; [now apply N.ltb_lt|]. split; [apply N.le_refl|now left]. }
      change (awaited z Server = []) in Awaited. change (heard z Server + 4 <= now) in Paused.
      cbn [written serving].
      rewrite Awaited, (proj2 (N.leb_le (mark 60 false) _) (Sent Client 1)).
      now rewrite (proj2 (N.leb_le _ now)) by lia.
  - intros z now f g s Sent Behind. apply (shared page delay _ z now s f g Behind).
    intro h. specialize (Sent s h). unfold page_load in Sent. destruct (_ && _); [|exact Sent].
    unfold nothing, needs, mark, connected in *. destruct (serves s); lia.
  - intros Over _ z now s f Sent. destruct Planned as [->|Planned]; [easy|].
    specialize (Sent s f). rewrite settled in Sent by (destruct Planned as [->|]; [easy|lia]).
    apply N.ltb_ge. pose proof (never_beyond page delay s f now z).
    etransitivity; [apply (bytes_grow _ (filled z s f))|lia]. destruct (f =? 1); lia.
Qed.

(* A round is a tick. Cells take three to arrive, and slot 5 takes ten. *)
Definition network : adversary tunnel event := fun _ t =>
  let arrives '(when, _, packet) :=
    match packet with
    | Fresh h => if when + (if h_slot h =? 5 then 10 else 3) =? now (net t)
                 then [Arrive (h_slot h)] else []
    | _ => []
    end in
  flat_map arrives (shape (net t)) ++
  flat_map (fun s => [Window s 1; Look s; Slot s 0]) [Client; Server] ++ [Wait 1].

Definition play T := run (shaper site) (at_click site 0) (fillers site T) network 100.
Definition seen T := observed (net (shown (play T))).

Theorem pages_are_delivered :
  filled (hidden (play (serving 90 0))) Server 1 = mark 90 false /\
  filled (hidden (play (serving 800 4))) Server 1 = mark 800 false /\
  seen (serving 90 0) = seen (serving 800 4).
Proof. vm_compute. repeat split. Qed.

Theorem a_load_that_outruns_shows_and_arrives :
  seen (serving 1500 0) <> seen (serving 800 4) /\
  filled (hidden (play (serving 1500 0))) Server 1 = mark 1500 false.
Proof. vm_compute. split; [discriminate|reflexivity]. Qed.
